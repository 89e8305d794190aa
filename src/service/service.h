/*
 * The service has every rule: roles, ceilings, quotas, the audit log and scheduling. Each API
 * decodes a request, makes a call to one of this folder's subfolders, and encodes the answer.
 *
 * Any thread may make any call, and a call may block. A process has one service. Several processes
 * can have one on the same state folder, since all that must last is in the store.
 */
#pragma once

#include "service/caller.h"

#include <stdatomic.h>

struct service;

struct service_settings {
    /* For a person at a terminal. Without it, the service writes to the server's log. */
    void (*on_notice)(const char *text);
    bool publishes_on_loopback; /* Each of a sandbox's ports then gets one of the host's. */
    bool shares_images;         /* Between tenants too. See service_shares_images(). */
    bool is_only_for_runs;      /* It then needs no cache, and takes no call about a sandbox. */
};

int service_open(const struct service_settings *settings, struct service **out, struct error *err);
void service_close(struct service **service);

#define auto_service auto_with(service_close)

/* The state folder. */
const char *service_home(const struct service *service);

/* Returns an empty file in the state folder that has no name, and so goes when it is closed. */
int service_create_unnamed_file(const struct service *service, struct error *err);

/* Whether the store can be read. */
int service_check_health(struct service *service, struct error *err);

/* For disks, and for images. */
int service_read_free_space(const struct service *service, uint64_t *home_bytes,
                            uint64_t *cache_bytes, struct error *err);

/* From then on it starts no run, and its background work ends. */
void service_begin_shutdown(struct service *service);
bool service_is_shutting_down(const struct service *service);

/* Readable once the shutdown has begun. */
int service_shutdown_fd(const struct service *service);

/* Of this process, over all tenants. */
struct service_metrics {
    atomic_uint_fast64_t runs_under_way, runs_completed, runs_failed, runs_paused;
    atomic_uint_fast64_t webhooks_delivered, webhooks_failed;
    atomic_uint_fast64_t warm_machines, warm_starts, other_starts;
    atomic_uint_fast64_t executions, executions_under_way;
    atomic_uint_fast64_t trace_exports_failed;
};

const struct service_metrics *service_metrics(const struct service *service);

/* The same for what only the store knows. */
int service_read_totals(struct service *service, uint64_t *pending_approvals,
                        uint64_t *running_sandboxes, struct error *err);
