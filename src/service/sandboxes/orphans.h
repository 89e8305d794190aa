/*
 * An orphan is a disk, a snapshot or a volume that the store knows nothing of, as when the store
 * has been lost or restored from a backup. It stays, with its image and its log, until the operator
 * decides.
 */
#pragma once

#include "blobs/labels.h"
#include "service/service.h"

enum orphan_kind {
    ORPHAN_DISK,
    ORPHAN_SNAPSHOT,
    ORPHAN_VOLUME,
    ORPHAN_KIND_COUNT
};

struct orphan {
    char id[ID_SIZE];
    enum orphan_kind kind;
    bool is_running;
    uint64_t disk_bytes, stored_bytes, changed_ms;
    bool has_label;
    struct label label; /* All zero without one. */
};

/* An array: by their kinds, and then oldest first. */
int orphans_list(struct service *service, const struct caller *caller, struct buf *out,
                 struct error *err);

/* A sentence for the operator in `notice`, if there are any. Returns how many, or an error. */
int orphans_summarise(struct service *service, const struct caller *caller, struct error *notice);

/* Stops a machine that is using it, and records its deletion for the next sweep. */
int orphans_remove(struct service *service, const struct caller *caller, const char *id,
                   struct error *err);

struct adoption {
    const char *id;
    const char *name;  /* Not for a snapshot. NULL for the one that it had, or else its id. */
    const char *image; /* NULL to have it found. */
};

/*
 * Gives it a row again. A disk goes back to the sandbox of its name, if that has lost its own.
 * Otherwise it becomes a stopped sandbox with no network, and a tenant's if it was one. `outcome`
 * gets a sentence on that.
 */
int orphans_adopt(struct service *service, const struct caller *caller,
                  const struct adoption *adoption, struct error *outcome);
