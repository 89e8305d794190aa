/* Named sandboxes and their snapshots. sandbox/places.h says how rows and files agree. */
#pragma once

#include "base/id.h"
#include "protocol/usage.h"
#include "store/store.h"

struct sandbox_record {
    char name[NAME_SIZE];
    char disk[ID_SIZE];
    char image[DIGEST_SIZE], image_name[NAME_SIZE];
    char origin[ID_SIZE]; /* The snapshot that its maximum age resets it to. Empty for the image. */
    char stop_reason[sizeof(struct error)];
    uint64_t vcpus, memory_bytes, disk_bytes;
    uint64_t lifetime_ms, idle_ms, max_age_ms; /* No maximum age if zero. */
    uint64_t keep_snapshots, snapshot_ttl_ms;
    uint64_t created_ms, reset_ms, booted_ms;
    uint64_t cpu_ms, peak_memory_bytes; /* Of the starts that have ended. */
    char vmm[16];                       /* Empty to leave that to whoever starts it. */
    uint64_t has_lost_writes; /* At its last stop. It is set for as long as it runs, too. */
};

struct snapshot_record {
    char id[ID_SIZE];
    char sandbox[NAME_SIZE]; /* Empty once that has been removed. */
    char image[DIGEST_SIZE], image_name[NAME_SIZE];
    uint64_t disk_bytes, stored_bytes;
    uint64_t created_ms, expires_ms;
    char tenant[NAME_SIZE], session[OBJECT_ID_SIZE]; /* The store sets these, for a server's. */
};

/* Lists are arrays in a buffer, oldest first. A lookup returns -ENOENT, with a message. */
int sandboxes_list(struct cordon_store *store, struct buf *out, struct error *err);
int sandboxes_find(struct cordon_store *store, const char *name, struct sandbox_record *out,
                   struct error *err);
int sandboxes_find_by_disk(struct cordon_store *store, const char *disk, struct sandbox_record *out,
                           struct error *err);
int sandboxes_add(struct cordon_store *store, const struct sandbox_record *record,
                  struct span policy, struct error *err);

/* A policy is sealed, or empty. Snapshots follow their sandbox's, so none brings an old one back.
 */
int sandboxes_set_policy(struct cordon_store *store, const char *name, struct span policy,
                         struct error *err);
int store_read_policy(struct cordon_store *store, const char *owner, bool is_snapshot,
                      struct buf *out, struct error *err);

/* Stores what a reset changes: the disk, the image, the origin and the time. */
int sandboxes_reset(struct cordon_store *store, const struct sandbox_record *record,
                    struct error *err);

/* Stores what holds from its next start: its size, lifetime, origin and how it keeps snapshots. */
int sandboxes_update(struct cordon_store *store, const struct sandbox_record *record,
                     struct error *err);

int sandboxes_note_start(struct cordon_store *store, const char *disk, struct error *err);
int sandboxes_note_stop(struct cordon_store *store, const char *disk, const struct usage *usage,
                        const char *reason, bool has_lost_writes, struct error *err);

/* For a stop that wrote every file, in case its supervisor could not store that. */
int sandboxes_note_clean_stop(struct cordon_store *store, const char *disk, struct error *err);

int sandboxes_remove(struct cordon_store *store, const char *name, bool keeps_snapshots,
                     struct error *err);

/* Removes only its row. Its disk is not deleted, and becomes an orphan. */
int sandboxes_forget(struct cordon_store *store, const char *name, struct error *err);

/* Those of one sandbox, or with NULL all. */
int snapshots_list(struct cordon_store *store, const char *sandbox, struct buf *out,
                   struct error *err);

/* A tenant's that have not expired, of one box if that is not NULL. */
int snapshots_list_page(struct cordon_store *store, const char *tenant, const char *box,
                        struct page page, struct buf *out, struct error *err);
int snapshots_find(struct cordon_store *store, const char *id, struct snapshot_record *out,
                   struct error *err);

/* Also expires all but the sandbox's last `keep`. */
int snapshots_add(struct cordon_store *store, const struct snapshot_record *record, uint64_t keep,
                  struct error *err);

/* Adds one with the tenant that the record has, and expires no other. */
int snapshots_adopt(struct cordon_store *store, const struct snapshot_record *record,
                    struct error *err);

/* -EBUSY if it is a sandbox's origin. */
int snapshots_remove(struct cordon_store *store, const char *id, struct error *err);

/* Removes the expired ones, but no sandbox's origin. */
int snapshots_prune(struct cordon_store *store, struct error *err);
