/* Tenants and their keys. Lists are arrays in a buffer, and a lookup fails with ERR_NOT_FOUND. */
#pragma once

#include "base/id.h"
#include "store/store.h"

enum {
    URL_SIZE = 2048
};

struct tenant {
    char name[NAME_SIZE];
    uint64_t created_ms;
    uint64_t max_runs, max_sandboxes, max_memory_bytes, max_snapshot_bytes, max_rate;
    uint64_t max_run_ms, max_lifetime_ms, approval_ms;
    uint64_t keep_runs_ms, keep_logs_ms;     /* The second is zero for as long as their sandbox. */
    uint64_t max_audit_bytes, keep_audit_ms; /* The second is zero for ever. */
    uint64_t suspended_ms, removed_ms; /* Zero unless it is. One that is removed is suspended. */
    char webhook_url[URL_SIZE], webhook_salt[OBJECT_ID_SIZE];
};

/* ERR_EXISTS if there is one of that name. */
int tenant_row_add(struct cordon_store *store, const struct tenant *tenant, struct error *err);

/* Stores those of its quotas that are not zero. */
int tenant_row_set_quotas(struct cordon_store *store, const struct tenant *tenant,
                          bool allows_no_sandboxes, struct error *err);

/* Each returns 1 if that has changed it. One that is removed cannot be resumed. */
int tenant_row_suspend(struct cordon_store *store, const char *name, struct error *err);
int tenant_row_resume(struct cordon_store *store, const char *name, struct error *err);
int tenant_row_mark_removed(struct cordon_store *store, const char *name, struct error *err);

/*
 * Deletes some of a removed tenant's rows, and returns how many. Its sandboxes must have gone. Its
 * own row stays, so that no later tenant gets its name, and with that its audit log and its usage.
 */
int tenant_rows_erase(struct cordon_store *store, const char *name, struct error *err);

/* An empty URL is none. */
int tenant_row_set_webhook(struct cordon_store *store, const struct tenant *tenant,
                           struct error *err);

/* Sealed. Empty if the operator has given none. */
int tenant_row_set_policy(struct cordon_store *store, const char *name, struct span policy,
                          struct error *err);
int tenant_row_read_policy(struct cordon_store *store, const char *name, struct buf *out,
                           struct error *err);

/* The same for the policy of a sandbox that is given none. */
int tenant_row_set_default_policy(struct cordon_store *store, const char *name, struct span policy,
                                  struct error *err);
int tenant_row_read_default_policy(struct cordon_store *store, const char *name, struct buf *out,
                                   struct error *err);

int tenant_row_find(struct cordon_store *store, const char *name, struct tenant *out,
                    struct error *err);
int tenant_rows_list(struct cordon_store *store, struct buf *out, struct error *err);

/* What the store says that a tenant is using. */
struct stored_usage {
    uint64_t running_count, memory_bytes;
    uint64_t snapshot_bytes; /* With runs, images and stopped sandboxes. It is slower to find. */
};

int tenant_row_read_usage(struct cordon_store *store, const char *name, bool has_snapshots,
                          struct stored_usage *out, struct error *err);

/* ERR_SUSPENDED if it is, or has been removed. A name that is no tenant's passes. */
int tenant_row_check_active(struct cordon_store *store, const char *name, struct error *err);

struct key {
    char id[OBJECT_ID_SIZE], hash[DIGEST_SIZE];
    char tenant[NAME_SIZE], role[16], label[NAME_SIZE];
    uint64_t created_ms;
    uint64_t revoked_ms, expires_ms; /* Zero for never. */
    uint64_t first_expires_ms;       /* Before any rotation brought that forward. */
    uint64_t lifetime_ms;            /* As it was asked for. Its successor gets the same. */
};

int key_row_add(struct cordon_store *store, const struct key *key, struct error *err);

/* Returns 1 unless it had been revoked already. */
int key_row_revoke(struct cordon_store *store, const char *id, uint64_t now_ms, struct error *err);

/* Has it expire by then, if not sooner. */
int key_row_expire_by(struct cordon_store *store, const char *id, uint64_t time_ms,
                      struct error *err);

/* Both look among those of one tenant, or with NULL all. */
int key_rows_list(struct cordon_store *store, const char *tenant, struct buf *out,
                  struct error *err);
int key_row_find(struct cordon_store *store, const char *tenant, const char *id, struct key *out,
                 struct error *err);

/* The first expiry to come among a tenant's keys that have no successor. Zero if there is none. */
int key_rows_find_next_expiry(struct cordon_store *store, const char *tenant, uint64_t *time_ms,
                              struct error *err);

int key_row_find_by_hash(struct cordon_store *store, const char *hash, struct key *out,
                         struct error *err);
