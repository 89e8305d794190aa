/*
 * Runs, with their timelines. A run that the library stored by itself has no id and no tenant.
 *
 * The scheduler that claims a run becomes its owner, and gets the next epoch. Each later change
 * names that epoch, and is refused with ERR_STALE_EPOCH once another has claimed the run, or has
 * resumed it with its token.
 */
#pragma once

#include "base/id.h"
#include "store/store.h"

enum run_state {
    RUN_STATE_QUEUED,
    RUN_STATE_RUNNING,
    RUN_STATE_PAUSED,
    RUN_STATE_COMPLETED,
    RUN_STATE_FAILED,
    RUN_STATE_ANY
};

#define RUN_STATE_NAMES "queued running paused completed failed"

const char *run_state_name(enum run_state state);

/* RUN_STATE_ANY for what is no state's name. */
enum run_state run_state_named(struct span name);

static inline bool run_state_has_ended(enum run_state state)
{
    return state == RUN_STATE_COMPLETED || state == RUN_STATE_FAILED;
}

/* The spans last only as long as the call that gives them. */
struct run_row {
    struct span id, tenant, created_by, summary, file_name, owner;
    struct span ledger; /* Its id. Empty until the run has had an effect, and once it has ended. */
    enum run_state state;
    enum run_state ledger_state; /* As of its ledger's last part. RUN_STATE_ANY before the first. */
    uint64_t epoch, pauses;
    uint64_t created_ms, updated_ms, expires_ms;

    /* Its body, as JSON: an object with its value or its error, an array, and its spec. */
    struct span outcome, calls, request;
    uint64_t stored_bytes;    /* As of its last pause or its end. */
    struct span trace_parent; /* Of the request that made it, if that was traced. */
};

/* False ends a list. */
typedef bool run_row_fn(const struct run_row *run, void *data);

/* The changes are for the caller's transaction. ERR_EXISTS if a run has this id. */
int run_row_add(struct cordon_store *store, const struct run_row *run, struct error *err);

/* Makes this its owner, unless its epoch or its state has changed. A queued one is then running. */
int run_row_claim(struct cordon_store *store, const struct run_row *run, const char *owner,
                  struct error *err);

/* Stores its state. Of its ledger, its outcome and its calls, one that is empty stays as it is. */
int run_row_update(struct cordon_store *store, const struct run_row *run, struct error *err);

/* Queues a paused run, if no approval of it is pending. */
int run_row_queue(struct cordon_store *store, struct span id, struct error *err);

int run_row_drop_ledger(struct cordon_store *store, const char *id, struct error *err);

/* Counts again what it takes up, with its timeline, its approvals and its ledger. */
int run_row_measure(struct cordon_store *store, const char *id, struct error *err);

/* ERR_NOT_FOUND unless it is this tenant's. */
int run_row_find(struct cordon_store *store, const char *tenant, const char *id, bool has_body,
                 run_row_fn *visit, void *data, struct error *err);

/* Lists leave the body out. This one is a tenant's, newest first. */
int run_rows_list(struct cordon_store *store, const char *tenant, enum run_state state,
                  struct page page, run_row_fn *visit, void *data, struct error *err);

/* Every run, oldest first. */
int run_rows_list_all(struct cordon_store *store, run_row_fn *visit, void *data, struct error *err);

/* The first few of a tenant's that are queued or running. */
int run_rows_list_due(struct cordon_store *store, const char *tenant, run_row_fn *visit, void *data,
                      struct error *err);

/* Adds the tenants that have a running one, or a queued one that may start, each with its NUL. */
int run_rows_list_due_tenants(struct cordon_store *store, struct buf *names, struct error *err);

/* The same for all that have ever had a run. That of `cordon mcp` has no row of its own. */
int run_rows_list_tenants(struct cordon_store *store, struct buf *names, struct error *err);

/* Removes a few of a tenant's runs that ended before this time, and returns how many. */
int run_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                   struct error *err);

struct run_event {
    uint64_t number, time_ms; /* The store numbers each run's, from 1. */
    struct span type, json;   /* The second is an object. */
};

typedef bool run_event_fn(const struct run_event *event, void *data);

int run_event_rows_add(struct cordon_store *store, struct span run, const struct run_event *events,
                       size_t count, struct error *err);

int run_event_rows_list(struct cordon_store *store, const char *run, bool only_logs, uint64_t after,
                        run_event_fn *visit, void *data, struct error *err);
