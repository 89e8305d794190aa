/* What a restore changes in the store of a backup, and how a run learns that it was restored. */
#pragma once

#include "store/store.h"

struct restore_change {
    uint64_t backup_ms;
    const char *actor;  /* For the audit log. */
    bool has_lost_work; /* The store may have been used after the backup. */
};

struct restore_counts {
    uint64_t unfinished_runs, held_requests, running_sandboxes, keys, expired_snapshots;
};

/* In the caller's transaction. It ends all that was under way, and leaves no owner. */
int restore_apply(struct cordon_store *store, const struct restore_change *change,
                  struct restore_counts *counts, struct error *err);

/* After that, for each disk as the backup has it. The size includes its network log. */
int restore_note_disk(struct cordon_store *store, const char *disk, uint64_t stored_bytes,
                      bool has_lost_writes, struct error *err);

/* Each gives the time of the latest restore that found this run unfinished, or else zero. */
int restore_find_by_ledger(struct cordon_store *store, struct span ledger, uint64_t *restored_ms,
                           struct error *err);
int restore_find_by_run(struct cordon_store *store, const char *id, uint64_t *restored_ms,
                        struct error *err);

/* The same for a run that has no row, and started at this time. */
int restore_find_after(struct cordon_store *store, uint64_t started_ms, uint64_t *restored_ms,
                       struct error *err);
