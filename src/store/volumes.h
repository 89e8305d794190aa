/* Volumes, and which sandboxes mount them. Lists are arrays in a buffer. */
#pragma once

#include "base/id.h"
#include "protocol/supervisor.h"
#include "store/store.h"

struct volume_row {
    char id[ID_SIZE];       /* Its file's. */
    char tenant[NAME_SIZE]; /* Empty for the operator's. */
    char name[LONG_NAME_SIZE];
    uint64_t size_bytes;
    uint64_t stored_bytes; /* As of when its last writer stopped. */
    uint64_t created_ms, updated_ms;
};

/* By its name, among the volumes of the sandbox's tenant. */
struct volume_mount {
    char path[MOUNT_PATH_SIZE];
    char volume[LONG_NAME_SIZE];
    bool is_read_only;
};

/* A sandbox that mounts a volume, and is running or paused. */
struct volume_user {
    char sandbox[NAME_SIZE], name[LONG_NAME_SIZE], session[OBJECT_ID_SIZE];
    char disk[ID_SIZE];
    bool is_read_only;
};

/* ERR_EXISTS if its tenant has one of that name. */
int volume_row_add(struct cordon_store *store, const struct volume_row *row, struct error *err);

/* Stores its `stored_bytes`, and notes the time. */
int volume_row_measure(struct cordon_store *store, const struct volume_row *row, struct error *err);

/* Its file is deleted with it. */
int volume_row_remove(struct cordon_store *store, const struct volume_row *row, struct error *err);

/* Both fail with ERR_NOT_FOUND. */
int volume_row_find(struct cordon_store *store, const char *tenant, const char *name,
                    struct volume_row *out, struct error *err);
int volume_row_find_by_id(struct cordon_store *store, const char *id, struct volume_row *out,
                          struct error *err);

/* The first is in the order of their names. The second has every tenant's, oldest first. */
int volume_rows_list(struct cordon_store *store, const char *tenant, struct span name_prefix,
                     struct page page, struct buf *out, struct error *err);
int volume_rows_list_all(struct cordon_store *store, struct buf *out, struct error *err);

/* Of struct volume_user. Any writer is first. */
int volume_rows_list_users(struct cordon_store *store, const struct volume_row *volume,
                           struct buf *out, struct error *err);

/* Of struct volume_mount, in the order of their paths, so that each comes before those inside it.
 */
int mount_rows_list(struct cordon_store *store, const char *sandbox, struct buf *out,
                    struct error *err);

/* In the caller's transaction. */
int mount_rows_replace(struct cordon_store *store, const char *sandbox, const struct buf *mounts,
                       struct error *err);

/*
 * Over a tenant's sandboxes that are active: the sizes of the volumes that they write to, and what
 * each one's disk has beyond `free_bytes`.
 */
int mount_rows_sum_room(struct cordon_store *store, const char *tenant, uint64_t free_bytes,
                        uint64_t *out, struct error *err);
