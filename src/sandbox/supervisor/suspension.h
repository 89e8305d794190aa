/* A guest that has been set up: stopping it so that it can be saved, and going on from that. */
#pragma once

#include "sandbox/supervisor/saved_machine.h"

/*
 * Stops its processes, has it write its files, and halts it. With `frees_memory`, the host first
 * takes back what the guest does not use. It runs the loop. guest_wake() undoes it, also if it
 * fails.
 */
int suspension_begin(bool frees_memory, struct error *err);

/* Adds all that the supervisor and the gateway know of the halted guest. */
void suspension_encode(struct buf *out);

/* For a guest that has just been copied: it gets a new seed, and goes on. */
void suspension_end(void);

/* Starts the VMM, with its guest halted. The machine takes the saved memory as its source. */
int suspension_load(struct saved_machine *saved, struct error *err);

/* After that: runs the guest, with a new seed and the time. Its processes wait for guest_wake(). */
int suspension_restore(const struct saved_machine *saved, bool is_copy, struct error *err);
