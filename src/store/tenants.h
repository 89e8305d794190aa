/* A server's tenants, their keys, and the log of what each has done. */
#pragma once

#include "store/sandboxes.h"

enum {
    URL_SIZE = 2048,
    ACTOR_SIZE = NAME_SIZE + OBJECT_ID_SIZE + 4
};

struct tenant {
    char name[NAME_SIZE];
    uint64_t created_ms;
    uint64_t max_runs, max_sandboxes, max_memory_bytes, max_snapshot_bytes, max_rate;
    uint64_t max_run_ms, max_lifetime_ms, approval_ms;
    char webhook_url[URL_SIZE], webhook_salt[OBJECT_ID_SIZE];
};

/* One that is not stored yet, with the usual quotas. */
struct tenant tenant_new(const char *name);

/* Lists are arrays in a buffer. A lookup returns -ENOENT, with a message. */
int tenants_list(struct cordon_store *store, struct buf *out, struct error *err);
int tenants_find(struct cordon_store *store, const char *name, struct tenant *out,
                 struct error *err);
int tenants_put(struct cordon_store *store, const struct tenant *tenant, struct error *err);

/* Sealed. Empty if the operator has given none. */
int tenants_set_policy(struct cordon_store *store, const char *name, struct span policy,
                       struct error *err);
int tenants_read_policy(struct cordon_store *store, const char *name, struct buf *out,
                        struct error *err);

struct key {
    char id[OBJECT_ID_SIZE], hash[DIGEST_SIZE];
    char tenant[NAME_SIZE], role[16], label[NAME_SIZE];
    uint64_t created_ms, revoked_ms;
};

/* Both look among those of one tenant, or with NULL all. */
int keys_list(struct cordon_store *store, const char *tenant, struct buf *out, struct error *err);
int keys_find(struct cordon_store *store, const char *tenant, const char *id, struct key *out,
              struct error *err);
int keys_find_by_hash(struct cordon_store *store, const char *hash, struct key *out,
                      struct error *err);
int keys_put(struct cordon_store *store, const struct key *key, struct error *err);

/* Any text may be NULL. What a visitor is given lasts for the visit. */
struct audit_entry {
    const char *tenant, *actor, *action, *subject, *detail;
    uint64_t number, time_ms; /* The store sets these. Each tenant's are numbered from 1. */
};

int audit_add(struct cordon_store *store, const struct audit_entry *entry, struct error *err);
int audit_list(struct cordon_store *store, const char *tenant, uint64_t after, uint64_t limit,
               void (*visit)(const struct audit_entry *entry, void *data), void *data,
               struct error *err);
