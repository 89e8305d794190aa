/* Tenants' images. A row starts as the job that makes one, and keeps its pin once that is done. */
#pragma once

#include "base/id.h"
#include "store/store.h"

#define IMAGE_RUNNING "running"
#define IMAGE_READY "ready"
#define IMAGE_FAILED "failed"
/* Removed or replaced. It is in no list, but counts while a sandbox or a snapshot needs it. */
#define IMAGE_REMOVED "removed"

struct image_row {
    char id[OBJECT_ID_SIZE], tenant[NAME_SIZE], name[IMAGE_NAME_SIZE];
    char kind[8];  /* "pull", "import" or "build". */
    char state[8]; /* One of those above. */
    char error[512];
    char source[DIGEST_SIZE]; /* As in struct origin. */
    char image[DIGEST_SIZE];
    uint64_t memory_bytes; /* Of its job's machines. */
    uint64_t stored_bytes;
    uint64_t is_kept;     /* The tenant has asked for it, so it stays while it is unused. */
    uint64_t is_stopping; /* Its job has been asked to. */
    uint64_t created_ms, ended_ms, used_ms;
};

int image_row_add(struct cordon_store *store, const struct image_row *row, struct error *err);

/* ERR_NOT_FOUND unless the tenant has it. With NULL, it can be any tenant's. */
int image_row_find(struct cordon_store *store, const char *tenant, const char *id,
                   struct image_row *out, struct error *err);

/* The same for the latest of that name and state. */
int image_row_find_by_name(struct cordon_store *store, const char *tenant, const char *name,
                           const char *state, struct image_row *out, struct error *err);

/* The same for the latest that is ready, and has the source and the kind of `like`. */
int image_row_find_alike(struct cordon_store *store, const struct image_row *like,
                         struct image_row *out, struct error *err);

/* Arrays of struct image_row. The first has the newest first. */
int image_rows_list(struct cordon_store *store, const char *tenant, struct page page,
                    struct buf *out, struct error *err);
int image_rows_list_running(struct cordon_store *store, struct buf *out, struct error *err);

int image_rows_count(struct cordon_store *store, const char *tenant, uint64_t *count,
                     struct error *err);

/* In the caller's transaction. It replaces any of its name. Returns 0 if it was not running. */
int image_row_finish(struct cordon_store *store, const struct image_row *row, struct error *err);

/* Returns 0 if it was not running. */
int image_row_fail(struct cordon_store *store, const char *id, const char *error,
                   struct error *err);

int image_row_ask_to_stop(struct cordon_store *store, const char *id, struct error *err);

/* With `keeps`, it is kept from now on. */
int image_row_note_use(struct cordon_store *store, const char *id, bool keeps, struct error *err);

int image_row_remove(struct cordon_store *store, const char *id, struct error *err);

/* Deletes the removed ones that no longer count. */
int image_rows_release(struct cordon_store *store, struct error *err);

/* ERR_TRY_AGAIN unless some row counts the image with this digest against the tenant's quota. */
int image_rows_check_counted(struct cordon_store *store, const char *tenant, const char *digest,
                             struct error *err);

/* Removes old failures, and those that are neither kept nor used. */
int image_rows_prune(struct cordon_store *store, struct error *err);

/* `tail` is the end of a log that has `total_bytes` in all. */
int image_row_set_log(struct cordon_store *store, const char *id, struct span tail,
                      uint64_t total_bytes, struct error *err);
int image_row_read_log(struct cordon_store *store, const char *id, struct buf *tail,
                       uint64_t *total_bytes, struct error *err);
