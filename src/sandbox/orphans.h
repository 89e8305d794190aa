/*
 * An orphan is a disk or a snapshot that the store knows nothing of, as when the store has been
 * lost or restored from a backup. It stays, with its image and its log, until the operator decides.
 */
#pragma once

#include "sandbox/label.h"

struct orphan {
    char id[ID_SIZE];
    bool is_snapshot;
    uint64_t disk_bytes, stored_bytes, changed_ms;
    bool has_label;
    struct label label; /* All zero without one. */
};

/* An array: the disks and then the snapshots, each oldest first. */
int orphans_list(const struct places *places, struct buf *out, struct error *err);

/* Finds one, and returns the lock that keeps others from adopting or removing it meanwhile. */
int orphan_lock(const struct places *places, const char *id, struct orphan *out, struct error *err);

/* A sentence for the operator in `notice`, if there are any. Returns how many, or an error. */
int orphans_summarise(const struct places *places, struct error *notice);

/* Stops a machine that is using it, and records its deletion for the next sweep. */
int orphan_remove(const struct places *places, const char *id, struct error *err);

/* Whether its network log is its own still, and not that of another sandbox with its name. */
bool orphan_owns_log(const struct places *places, const struct orphan *orphan);

static inline int orphan_folder_fd(const struct places *places, const struct orphan *orphan)
{
    return orphan->is_snapshot ? places->snapshots_fd : places->disks_fd;
}
