/* What waits for a person. A row leaves "pending" once, and then never changes its state. */
#pragma once

#include "base/id.h"
#include "store/store.h"

enum {
    MAX_NOTE_BYTES = 1000,
    /* A tool gets it in its environment. */
    MAX_RESOLUTION_BYTES = 64 * 1024
};

/* A held request or a paused call. The spans last only as long as the call that gives them. */
struct approval {
    struct span id, kind; /* request or call */
    struct span state;    /* pending, approved, denied, expired or withdrawn */
    struct span tenant;   /* Empty unless it is a server's. */
    uint64_t created_ms, expires_ms, decided_ms;
    struct span decided_by, note;

    struct span action; /* The method, or the function's name. */
    struct span machine, sandbox, url, headers, body;

    struct span run, interruption;
    struct span reason; /* The kind of its interruption. */
    uint64_t call, line;
    struct span arguments, payload, value; /* JSON. The last is a person's answer. */
};

/*
 * Adds a pending one with a new id, and its webhook's delivery, in the caller's transaction.
 * Nothing is added for an interruption that has one.
 */
int approval_row_add(struct cordon_store *store, const struct approval *approval, char id[ID_SIZE],
                     struct error *err);

/* False ends a list. */
typedef bool approval_fn(const struct approval *approval, void *data);

/* What is left NULL narrows nothing. */
struct approval_query {
    const char *tenant, *id, *run;
    bool only_pending;
    bool only_unapplied;
    bool is_brief;    /* Without headers, body, arguments and payload. */
    struct page page; /* With no limit, all. */
    const char *machine;
};

/* In order of creation. One whose time is up is expired. */
int approval_rows_list(struct cordon_store *store, const struct approval_query *query,
                       approval_fn *visit, void *data, struct error *err);

/* The same for one id, or ERR_NOT_FOUND. */
int approval_row_find(struct cordon_store *store, const struct approval_query *query,
                      approval_fn *visit, void *data, struct error *err);

struct decision {
    const char *id;
    bool approves;
    const char *note;
    struct span value; /* Checked JSON, or empty. */
};

/* Returns 1 if it was pending and in time, and is now decided. Otherwise nothing changes. */
int approval_row_decide(struct cordon_store *store, const struct decision *decision,
                        const char *actor, struct error *err);

/* Returns 1 if it was pending, and is now expired. */
int approval_row_expire(struct cordon_store *store, const char *id, struct error *err);

/*
 * Adds the ids, each with its NUL, of some of the pending calls whose time is up. A suspended
 * tenant's time stands still.
 */
int approval_rows_list_overdue(struct cordon_store *store, struct buf *ids, struct error *err);

/* The same for the runs that have had a decision since then. */
int approval_rows_list_decided_runs(struct cordon_store *store, uint64_t since_ms, struct buf *ids,
                                    struct error *err);

/* Removes a few of a tenant's that were decided before this time, and returns how many. */
int approval_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                        struct error *err);

/* Ends a machine's pending one, or with a NULL id all of them: as expired if their time is up. */
int approval_rows_withdraw(struct cordon_store *store, const char *machine, const char *id,
                           struct error *err);

/* For a run that has paused again or ended: its decisions are spent, and the rest are withdrawn. */
int approval_rows_close_run(struct cordon_store *store, const char *run, bool has_ended,
                            struct error *err);

/* Of one tenant, or with NULL all. */
int approval_rows_count_pending(struct cordon_store *store, const char *tenant, uint64_t *count,
                                struct error *err);

enum {
    KEPT_UNANSWERED = 32
};

/* A machine's requests that have expired or been withdrawn. It counts only those that are kept. */
int approval_rows_count_unanswered(struct cordon_store *store, struct span machine,
                                   uint64_t since_ms, uint64_t *count, struct error *err);
