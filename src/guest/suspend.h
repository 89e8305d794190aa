/* Getting the guest ready to be saved, and to go on afterwards, perhaps as a copy. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/*
 * Stops every process but the agent, so that none runs with an old clock, or with the random bytes
 * of another copy. Then it writes out the files.
 */
int suspend_processes(struct error *err);

/* Sets aside the memory that is free, and adds a bit for each GUEST_FRAME_BYTES that it has taken.
 */
void suspend_reserve_memory(struct buf *frames);
void suspend_release_memory(void);

/* Undoes all of those. */
void suspend_end(void);

/* For a copy: replaces what programs tell one machine from another by. */
void suspend_renew_identity(void);
