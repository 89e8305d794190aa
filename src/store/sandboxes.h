/*
 * Sandboxes: the operator's, which have no tenant, and those of tenants. Lists are arrays in a
 * buffer, and a lookup fails with ERR_NOT_FOUND.
 *
 * Whoever changes a row becomes its owner, and moves its epoch on. A change that was made from an
 * earlier epoch is refused with ERR_STALE_EPOCH. A machine's own reports, in sessions.h, leave the
 * epoch alone: they name their disk and session instead.
 */
#pragma once

#include "base/id.h"
#include "store/store.h"

enum {
    SANDBOX_NAME_SIZE = LONG_NAME_SIZE,
    OWNER_SIZE = 96,
    MAX_SANDBOX_PORTS = 15,
    PORTS_SIZE = MAX_SANDBOX_PORTS * sizeof("65535:65535") + 1,
    TAGS_SIZE = 4096
};

struct sandbox_row {
    char id[NAME_SIZE]; /* For the operator's, its name. */
    char tenant[NAME_SIZE], name[SANDBOX_NAME_SIZE];
    char owner[OWNER_SIZE];
    uint64_t epoch;

    char disk[ID_SIZE]; /* Empty while it is being created. */
    char image[DIGEST_SIZE], image_name[IMAGE_NAME_SIZE];
    char origin[ID_SIZE];         /* The snapshot that a reset goes back to. Empty for the image. */
    char snapshot[ID_SIZE];       /* Its current one. */
    char session[OBJECT_ID_SIZE]; /* The latest that has started. */

    char route_key[OBJECT_ID_SIZE];
    char ports[PORTS_SIZE]; /* With a space after each. */
    char tags[TAGS_SIZE];   /* A JSON object, or empty. */
    char vmm[16];           /* Empty to leave that to whoever starts it. */
    uint64_t vcpus, memory_bytes, disk_bytes;
    uint64_t lifetime_ms, idle_ms, max_age_ms; /* The last two are zero for no limit. */
    /* For its snapshots. Zero is no expiry, and no count. */
    uint64_t expiry_ms, keep_count, kept_expiry_ms, evicts;
    uint64_t is_persistent;
    uint64_t is_disposable; /* It is removed once it has stopped. */

    uint64_t holder_pid;    /* Unless zero, it is temporary, and goes with this process. */
    uint64_t pauses;        /* When it is idle or its time is up, and does not stop. */
    uint64_t is_paused;     /* It has no machine, and its next start is to restore its memory. */
    uint64_t needs_restore; /* Its next start is from its current snapshot. */
    uint64_t is_active;     /* From the admission of a start until the clean-up after its stop. */
    uint64_t stored_bytes;  /* As of that clean-up. */
    uint64_t created_ms, updated_ms, reset_ms;

    /* What its machines have done. Only store/sessions.h changes these. */
    uint64_t booted_ms, cpu_ms, peak_memory_bytes;
    uint64_t has_lost_writes; /* At its last stop. It is set for as long as it runs, too. */
    char stop_reason[sizeof(struct error)];
};

/* ERR_EXISTS if its tenant has one of that name. */
int sandbox_row_add(struct cordon_store *store, const struct sandbox_row *row, struct error *err);

/* ERR_STALE_EPOCH if it has changed since `row` was read. It needs no room on the disk. */
int sandbox_row_check_epoch(struct cordon_store *store, const struct sandbox_row *row,
                            struct error *err);

/* Returns ERR_STALE_EPOCH, for a write that named the row's epoch and changed nothing. */
int sandbox_row_refuse_stale(const struct sandbox_row *row, struct error *err);

/* On success `row` has the new owner and epoch. */
int sandbox_row_update(struct cordon_store *store, struct sandbox_row *row, const char *owner,
                       struct error *err);

/* Its disk is deleted with it. */
int sandbox_row_remove(struct cordon_store *store, const struct sandbox_row *row,
                       bool keeps_snapshots, struct error *err);

int sandbox_row_find(struct cordon_store *store, const char *id, struct sandbox_row *out,
                     struct error *err);
int sandbox_row_find_by_name(struct cordon_store *store, const char *tenant, const char *name,
                             struct sandbox_row *out, struct error *err);
int sandbox_row_find_by_disk(struct cordon_store *store, const char *disk, struct sandbox_row *out,
                             struct error *err);
int sandbox_row_find_by_route(struct cordon_store *store, struct span key, struct sandbox_row *out,
                              struct error *err);

enum sandbox_order {
    SANDBOXES_BY_CREATION,
    SANDBOXES_BY_NAME,
    SANDBOXES_BY_STATUS_TIME,
    SANDBOXES_BY_SNAPSHOT
};

struct sandbox_query {
    enum sandbox_order order;
    struct span name_prefix, tag, tag_value; /* What is empty narrows nothing. */
    struct page page; /* A cursor is what they are ordered by, a space and an id. */
};

/* Both leave out those that are being created, or are temporary.
 * The second has every tenant's, oldest first. */
int sandbox_rows_list(struct cordon_store *store, const char *tenant,
                      const struct sandbox_query *query, struct buf *out, struct error *err);
int sandbox_rows_list_all(struct cordon_store *store, struct buf *out, struct error *err);

/* Adds the id of each of a tenant's, with its NUL. */
int sandbox_rows_list_ids(struct cordon_store *store, const char *tenant, struct buf *ids,
                          struct error *err);

/* Those of one tenant, or with NULL all. */
int sandbox_rows_list_active(struct cordon_store *store, const char *tenant, struct buf *out,
                             struct error *err);

/* The disposable ones that have stopped, unless their tenant is suspended. */
int sandbox_rows_list_disposable(struct cordon_store *store, struct buf *out, struct error *err);

int sandbox_rows_list_temporary(struct cordon_store *store, struct buf *out, struct error *err);

/* Only tenants'. */
int sandbox_rows_list_paused_with_ports(struct cordon_store *store, struct buf *out,
                                        struct error *err);

/* Each is sealed, or empty. Set one in the same transaction as a sandbox_row_update(). */
int sandbox_row_read_policy(struct cordon_store *store, const char *id, struct buf *out,
                            struct error *err);
int sandbox_row_read_environment(struct cordon_store *store, const char *id, struct buf *out,
                                 struct error *err);
int sandbox_row_set_environment(struct cordon_store *store, const char *id, struct span sealed,
                                struct error *err);

/* Its snapshots get it too, so that none of them brings an old policy back. */
int sandbox_row_set_policy(struct cordon_store *store, const char *id, struct span sealed,
                           struct error *err);

/* The scratch sandboxes of active tenants that are stopped, and were last used before this time. */
int sandbox_rows_list_idle_scratch(struct cordon_store *store, uint64_t before_ms, struct buf *out,
                                   struct error *err);
