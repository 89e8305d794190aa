/* What a server knows of a run, beside its ledger: whose it is, how it stands, and its timeline. */
#pragma once

#include "store/tenants.h"

#define SERVED_RUNS_KEPT_MS (UINT64_C(30) * 86400 * 1000)

/* The spans last only as long as the call that gives them. */
struct served_run {
    struct span id, tenant, created_by;
    struct span state; /* queued, running, paused, completed or failed */
    uint64_t created_ms, updated_ms;
    struct span summary;
    struct span handle; /* Empty until it has a ledger, and so while it has had no effect. */
    /* JSON, which a list leaves out: an object with its value or error, an array, and the body. */
    struct span outcome, calls, request;
    uint64_t stored_bytes; /* Only for adding one. */
};

/* False ends a list. */
typedef bool served_run_fn(const struct served_run *run, void *data);

int served_runs_add(struct cordon_store *store, const struct served_run *run, struct error *err);

/* Stores its state, handle, outcome and calls. Of the last three, one that is empty stays. */
int served_runs_update(struct cordon_store *store, const struct served_run *run, struct error *err);

/* Counts again what it takes up, with its timeline, its approvals and this ledger. */
int served_runs_measure(struct cordon_store *store, const char *id, struct span ledger,
                        struct error *err);

/* -ENOENT, with a message, unless it is this tenant's. */
int served_runs_find(struct cordon_store *store, const char *tenant, const char *id, bool is_whole,
                     served_run_fn *visit, void *data, struct error *err);

/* Newest first, and in any state if that is empty. */
int served_runs_list(struct cordon_store *store, const char *tenant, struct span state,
                     struct page page, served_run_fn *visit, void *data, struct error *err);

/* Those that are queued or running, up to as many of each as their tenants may run at once. */
int served_runs_list_due(struct cordon_store *store, served_run_fn *visit, void *data,
                         struct error *err);

/* Removes some of those that ended before this time. */
int served_runs_prune(struct cordon_store *store, uint64_t before_ms, struct error *err);

struct run_event {
    uint64_t number, time_ms; /* The store numbers each run's, from 1. */
    struct span type, json;   /* The second is an object. */
};

int run_events_add(struct cordon_store *store, struct span run, const struct run_event *event,
                   struct error *err);

/* Of any type if that is NULL. */
int run_events_list(struct cordon_store *store, const char *run, const char *type, uint64_t after,
                    bool (*visit)(const struct run_event *event, void *data), void *data,
                    struct error *err);
