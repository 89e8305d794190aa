/* The zygote, and the workers that it has forked and no run has used. */
#pragma once

#include "base/error.h"
#include "cordon.h"
#include "protocol/worker.h"

#include <sys/types.h>

struct worker {
    int fd; /* -1 if there is no worker. */
    int pidfd;
    pid_t pid;
    uint64_t address_space_bytes;
};

struct pool {
    pid_t owner;
    char *path;
    bool has_own_worker; /* The one that came with this code, and not the application's choice. */
    int control_fd;      /* -1 while there is no zygote. */
    int zygote_pidfd;
    uint32_t requested;
    bool has_served;
    struct buf spares;
};

/* `path` may be NULL. The caller frees the pool either way. */
int pool_init(struct pool *pool, const char *path, struct error *err);
void pool_free(struct pool *pool);

/* Whether this is a child that the pool's owner has forked. Freeing it there kills nothing. */
bool pool_is_inherited(const struct pool *pool);

int pool_start_zygote(struct pool *pool, struct error *err);
void pool_stop_zygote(struct pool *pool);

/* Asks for workers until this many are spare or on their way. */
void pool_request(struct pool *pool, size_t count);

/* Takes in the zygote's replies. -EPIPE if it has gone. */
int pool_receive(struct pool *pool, struct error *err);

/* The caller owns the worker, and it never comes back. */
bool pool_take(struct pool *pool, struct worker *worker);

/* Has the kernel hold the worker to the memory and stack limits, and loosely to the timeout. */
int worker_confine(const struct worker *worker, const struct cordon_limits *limits,
                   struct error *err);

/* UINT64_MAX if it cannot be read. */
uint64_t worker_cpu_us(const struct worker *worker);

void worker_kill(struct worker *worker);

/* Says what is missing for a step of the jail's set-up. */
int jail_fail(struct error *err, uint32_t step, int errno_value);
