/* What waits for a person. A row leaves "pending" once, and then never changes its state. */
#pragma once

#include "store/tenants.h"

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

/* A pending one, with a new id. Nothing is added for an interruption that has one. */
int approvals_add(struct cordon_store *store, const struct approval *approval, char id[ID_SIZE],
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
int approvals_list(struct cordon_store *store, const struct approval_query *query,
                   approval_fn *visit, void *data, struct error *err);

/* The same for one id. -ENOENT, with a message, if there is none. */
int approvals_find(struct cordon_store *store, const struct approval_query *query,
                   approval_fn *visit, void *data, struct error *err);

struct decision {
    const char *id, *tenant; /* With no tenant, anyone's. */
    bool approves;
    const char *who, *note;
    struct span value; /* Checked JSON, or empty. */
};

/*
 * It queues a run that waits for nothing else. -EALREADY unless it was pending and in time, and
 * -EINVAL for a note or a value that it cannot have.
 */
int approvals_decide(struct cordon_store *store, const struct decision *decision,
                     struct error *err);

/* Ends a machine's pending one, or with a NULL id all of them: as expired if their time is up. */
int approvals_withdraw(struct cordon_store *store, const char *machine, const char *id,
                       struct error *err);

/* For a run that has paused again or ended: its decisions are spent, and the rest are withdrawn. */
int approvals_close_run(struct cordon_store *store, struct span run, bool has_ended,
                        struct error *err);

/* Ends some of the calls whose time is up, as a decision does. */
int approvals_expire(struct cordon_store *store, struct error *err);

int approvals_count_pending(struct cordon_store *store, uint64_t *count, struct error *err);

/* approval_json.c. With `as_text`, each value is a string that holds its JSON, digit for digit. */
void approval_add_json(struct buf *out, const struct approval *approval, bool as_text);

/* approval_text.c. All of it, as text that cannot steer a terminal or pass for Cordon's own. */
void approval_describe(const struct approval *approval, struct buf *out);
