/* Locks on a stored run, by its ledger's id, which the kernel releases when their process ends. */
#pragma once

#include "store/store.h"

/* The sole right to extend a run. It ends with its process, however that ends. Starts as -1. */
typedef int run_claim;

/* -EAGAIN, with a sentence that says which, if someone else has it or the run has a hold. */
int run_lock_claim(struct cordon_store *store, struct span id, run_claim *claim, struct error *err);
void run_lock_release(run_claim *claim);

/*
 * Returns a descriptor. While any process has it open, the run cannot be claimed again.
 * run_lock_release() ends that for all of them.
 */
int run_lock_hold(struct cordon_store *store, struct span id, struct error *err);

/* Whether anyone has its claim or a hold. In doubt, true. */
bool run_lock_is_taken(struct cordon_store *store, struct span id);
