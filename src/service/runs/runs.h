/* Runs of scripts. All that is said of a stored run comes from the store, so none can be lost. */
#pragma once

#include "service/approvals/approvals.h"
#include "service/runs/spec.h"
#include "service/runs/watch.h"
#include "store/runs.h"

/*
 * Starts the schedulers, which a process needs before it submits or cancels a run. With no `tenant`
 * it takes up every tenant's runs. With one, which need not be stored, it takes up only those of
 * that tenant's that it has started or been told to follow.
 */
int runs_start(struct service *service, const struct tenant *tenant, struct error *err);

/* With `drains` it waits for those under way. If not it drops them, as a crash would. */
void runs_stop(struct service *service, bool drains);

struct run_submission {
    struct run_spec spec;        /* runs_submit() may take its buffers. */
    struct span idempotency_key; /* Empty for none. */
    bool is_awaited;             /* Its caller waits for its first pause, or for its end. */
    bool is_stored_only_if_it_calls;
};

/*
 * Starts `watch`, which has the run's id, and hears when that is stored or has ended. Returns 1,
 * or 0 if the idempotency key names a run that is stored already.
 */
int runs_submit(struct service *service, const struct caller *caller,
                struct run_submission *submission, struct run_watch *watch, struct error *err);

/* Has this process go on with a run whenever that is ready, or says why its last try failed. */
int runs_follow(struct service *service, const struct caller *caller, struct run_watch *watch,
                struct error *err);

/* It does not wait. The run's watches hear of its end. */
int runs_cancel(struct service *service, const struct caller *caller, const char *id,
                struct error *err);

/* The same for a run that the caller has submitted, which may have no row yet. */
int runs_abandon(struct service *service, const struct caller *caller,
                 const struct run_watch *watch, struct error *err);

/* They see one moment of the run. The last two may be NULL, and follow if the first is true. */
struct run_reader {
    run_row_fn *on_run;
    run_event_fn *on_log;
    approval_fn *on_pending_approval;
    void *data;
    run_row_fn *wants_body; /* Unless NULL, it first sees the row alone. False ends the reading. */
};

/* The run that is watched, with its body. */
int runs_read(struct service *service, const struct caller *caller, struct run_watch *watch,
              const struct run_reader *reader, struct error *err);

/* Gives its state as it was before those events were read. */
int runs_list_events(struct service *service, const struct caller *caller, const char *id,
                     uint64_t after, run_event_fn *visit, void *data, enum run_state *state,
                     struct error *err);

/* The caller's tenant's, newest first. */
int runs_list(struct service *service, const struct caller *caller, enum run_state state,
              struct page page, run_row_fn *visit, void *data, struct error *err);

struct run_listing {
    const struct run_row *row;
    const char *id;       /* For a run of the library's, its ledger's. */
    const char *token;    /* That resumes it. NULL if it has no ledger. */
    enum run_state state; /* Its ledger's, while no scheduler has stored how that ended. */
    bool is_cut_off;      /* It is said to be running, but its process has gone. */
};

/* For the operator: those of every tenant and of none, oldest first. */
int runs_list_all(struct service *service, const struct caller *caller,
                  void (*visit)(const struct run_listing *run, void *data), void *data,
                  struct error *err);

/* Deletes those of no stored tenant whose tokens have expired, and returns how many. */
int runs_delete_expired(struct service *service, const struct caller *caller, struct error *err);
