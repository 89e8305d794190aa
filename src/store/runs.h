/* Stored runs: a row about each, and its ledger in numbered parts that the store does not read. */
#pragma once

#include "store/store.h"

struct run_row {
    struct span id, file_name;
    struct span state; /* "running", "paused", "completed" or "failed" */
    uint32_t pauses;
    uint64_t updated_ms, expires_ms;
};

/* The sole right to extend a run. It ends with its process, however that ends. Starts as -1. */
typedef int run_claim;

/* -EAGAIN, with a sentence that says which, if someone else has it or the run has a hold. */
int runs_claim(struct cordon_store *store, struct span id, run_claim *claim, struct error *err);
void runs_release(run_claim *claim);

/*
 * Returns a descriptor. While any process has it open, the run cannot be claimed again.
 * runs_release() ends that for all of them.
 */
int runs_hold(struct cordon_store *store, struct span id, struct error *err);

/* Adds the ledger's parts to `ledger`, and returns how many there are: zero for an unknown run. */
int runs_load(struct cordon_store *store, struct span id, struct buf *ledger, uint64_t *expires_ms,
              struct error *err);

/* Durable when it returns. It fails if that part exists, so two writers can never both go on. */
int runs_append(struct cordon_store *store, const struct run_row *row, uint32_t part,
                struct span bytes, struct error *err);

/* A run that is "running" with no claim on it is visited as "stopped". `visit` may fail too. */
int runs_list(struct cordon_store *store,
              int (*visit)(const struct run_row *row, void *data, struct error *err), void *data,
              struct error *err);

/* Deletes up to `max_count` runs that had expired by that time, and returns how many. */
int runs_prune(struct cordon_store *store, uint64_t by_ms, int max_count, struct error *err);

int runs_remove(struct cordon_store *store, struct span id, struct error *err);
