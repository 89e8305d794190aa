/* Snapshots of sandboxes' disks. Lists are arrays in a buffer. */
#pragma once

#include "base/id.h"
#include "store/store.h"

struct snapshot_row {
    char id[ID_SIZE];
    char sandbox[NAME_SIZE]; /* Its id. Empty once that has been removed. */
    char tenant[NAME_SIZE], session[OBJECT_ID_SIZE];
    char image[DIGEST_SIZE], image_name[IMAGE_NAME_SIZE];
    uint64_t disk_bytes, stored_bytes;
    uint64_t vcpus,
        memory_bytes; /* Zero unless it is live: it was taken with its guest's memory. */
    uint64_t created_ms, expires_ms;
    uint64_t is_automatic;  /* It was taken at a stop. */
    uint64_t is_spare;      /* The same, and nobody has used it. It is not charged for. */
    uint64_t is_of_service; /* It is of an image whose service is ready. No list has it. */
};

/* In the caller's transaction. It gets the policy of its sandbox. */
int snapshot_row_add(struct cordon_store *store, const struct snapshot_row *row, struct error *err);

/* It is a spare no longer. Nothing changes for one that is none, or does not exist. */
int snapshot_row_keep(struct cordon_store *store, const char *id, struct error *err);

/* Removes the spares that do not fit the room, and returns how many. Current ones go last. */
int snapshot_rows_drop_spares(struct cordon_store *store, const char *tenant, uint64_t room_bytes,
                              struct error *err);

/* Expires the spares that are not among a sandbox's last few snapshots. */
int snapshot_rows_evict_spares(struct cordon_store *store, const char *sandbox, uint64_t keep_count,
                               struct error *err);

/* Expires all but the last few of a sandbox's other snapshots. */
int snapshot_rows_evict(struct cordon_store *store, const char *sandbox, uint64_t keep_count,
                        struct error *err);

/* ERR_SNAPSHOT_IN_USE if it is a sandbox's origin. */
int snapshot_row_remove(struct cordon_store *store, const char *id, struct error *err);

/* Removes the expired ones, but no sandbox's origin. */
int snapshot_rows_prune(struct cordon_store *store, struct error *err);

int snapshot_row_find(struct cordon_store *store, const char *id, struct snapshot_row *out,
                      struct error *err);

/* Returns 1, and gives its id, if one of a service has the tenant, image and sizes of `wanted`. */
int snapshot_row_find_of_service(struct cordon_store *store, const struct snapshot_row *wanted,
                                 char id[ID_SIZE], struct error *err);

/* Removes the operator's of this image's service. */
int snapshot_rows_remove_of_service(struct cordon_store *store, const char *image,
                                    struct error *err);

/* Sealed, or empty. */
int snapshot_row_read_policy(struct cordon_store *store, const char *id, struct buf *out,
                             struct error *err);

/* Those of one sandbox, or with NULL all. Oldest first. */
int snapshot_rows_list_all(struct cordon_store *store, const char *sandbox, struct buf *out,
                           struct error *err);

/* A tenant's that have not expired, of one sandbox if that is not NULL. */
int snapshot_rows_list(struct cordon_store *store, const char *tenant, const char *sandbox,
                       struct page page, struct buf *out, struct error *err);
