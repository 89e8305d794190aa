/*
 * Machines that have booted and run one command, and wait halted, at no cost in CPU. Each is handed
 * out once and never comes back. They end with the process that keeps the pool.
 */
#pragma once

#include "sandbox/machine.h"

struct warm_pool;

/* It borrows `paths`, and starts nothing yet. `boot` gives the size of each machine and disk. */
int warm_pool_new(const struct paths *paths, const char *image_digest, struct boot boot,
                  size_t size, struct warm_pool **out, struct error *err);
void warm_pool_free(struct warm_pool *pool);

/* Launches what the pool lacks, and waits for no boot. Call it when there is time to spare. */
int warm_pool_fill(struct warm_pool *pool, struct error *err);

/* Readable when a boot has finished or a waiting machine has died. Then call the next. */
int warm_pool_fd(const struct warm_pool *pool);

/* Returns how many are ready, or the error of one that has failed and is now out of the pool. */
int warm_pool_update(struct warm_pool *pool, struct error *err);

/* A halted machine, for machine_begin() to wake. ERR_TRY_AGAIN if none is ready. */
int warm_pool_take(struct warm_pool *pool, struct machine *out, struct error *err);
