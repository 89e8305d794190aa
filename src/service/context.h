/* The service's insides, for its own subfolders only. */
#pragma once

#include "blobs/paths.h"
#include "service/service.h"
#include "store/commit_group.h"
#include "store/sandboxes.h"

#include <pthread.h>

enum {
    MAX_IDLE_STORES = 8
};

struct service {
    struct service_settings settings;
    struct paths paths;
    char owner[OWNER_SIZE]; /* This process, in the rows that it owns. */
    struct service_metrics metrics;
    atomic_bool is_shutting_down;
    int shutdown_fd;

    struct commit_group commits;

    pthread_mutex_t
        lock; /* For the tools, and the connections to the store that no call is using. */
    struct toolset *toolset;
    struct cordon_store *idle_stores[MAX_IDLE_STORES];
    size_t idle_store_count;

    /* Set before any call, by a process that runs scripts. */
    struct scheduler_pool *schedulers;
    void (*on_run_queued)(struct service *service);

    /* Set before any call, by a server. The message says why it starts no sandbox, if so. */
    bool has_checked_host;
    struct error host_refusal;
};

/* One call's use of the service: its caller, and a connection to the store of its own. */
struct context {
    struct service *service;
    const struct caller *caller;
    const struct paths *paths;
    struct cordon_store *store;
};

/* Every call starts with this, so none can skip the check of its caller's role. */
int context_open(struct context *context, struct service *service, const struct caller *caller,
                 enum permission permission, struct error *err);

/* For the service's own work. */
int context_open_own(struct context *context, struct service *service, struct error *err);

void context_close(struct context *context);

#define auto_context auto_with(context_close)

/* Makes a change in one commit with those of other threads, as commit_group_write() does. */
int context_write(const struct context *context, store_change_fn *change, void *data,
                  struct error *err);

/* Adds a line to a tenant's audit log, unless its name is empty. `detail` may be NULL. */
int context_audit(const struct context *context, const char *tenant, const char *action,
                  const char *subject, const char *detail, struct error *err);

/* Tells a person at a terminal, if there is one. */
void context_notify(const struct context *context, const char *text);

/* Waits for the lock of a name in the state folder, and returns it. */
int context_lock(const struct context *context, const char *name, struct error *err);

/* Fails unless this host may boot a machine. A person is told if that will be emulated. */
int context_check_host(const struct context *context, bool tells_of_emulation, struct error *err);

/*
 * Whether a machine of this tenant may map the host's cache of its image. A guest can tell by
 * timing which of such pages others are using, so by default only the operator's do. NULL is any
 * tenant.
 */
bool service_shares_images(const struct service *service, const char *tenant);

/* Sleeps. False once the shutdown has begun. */
bool service_sleep(const struct service *service, uint64_t ms);
