/* What waits for a person. A row leaves "pending" once, and then never changes its state. */
#pragma once

#include "store/sandboxes.h"

/* The spans last only as long as the call that gives them. */
struct approval {
    struct span id, state; /* pending, approved, denied, expired or withdrawn */
    struct span machine, sandbox;
    struct span method, url, headers, body;
    uint64_t created_ms, expires_ms, decided_ms;
    struct span decided_by, note;
};

/* A pending request. */
int approvals_add(struct cordon_store *store, const struct approval *approval, struct error *err);

typedef void approval_fn(const struct approval *approval, void *data);

/* Oldest first. One whose time is up shows as expired. */
int approvals_list(struct cordon_store *store, bool only_pending, approval_fn *visit, void *data,
                   struct error *err);

/* -ENOENT, with a message, if there is none. Without `has_request`, only its outcome is read. */
int approvals_find(struct cordon_store *store, const char *id, bool has_request, approval_fn *visit,
                   void *data, struct error *err);

/* -EALREADY, with a message, unless it was pending and in time. */
int approvals_decide(struct cordon_store *store, const char *id, bool approves, const char *who,
                     const char *note, struct error *err);

/* Ends a machine's pending one, or with a NULL id all of them: as expired if their time is up. */
int approvals_withdraw(struct cordon_store *store, const char *machine, const char *id,
                       struct error *err);
