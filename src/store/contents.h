/* Walks over all that a store's rows name or hold, for a backup and for a check. */
#pragma once

#include "base/id.h"
#include "store/store.h"

#define IS_SCRATCH_SANDBOX "name GLOB 'mcp:*'"

/* SQL for a sandbox that outlasts its machine: it has been created, and is not scratch or
 * temporary. */
#define IS_LASTING_SANDBOX                                                                         \
    "disk IS NOT NULL AND (tenant IS NULL OR session IS NOT NULL) AND NOT holder_pid"              \
    " AND NOT " IS_SCRATCH_SANDBOX

struct named_file {
    char folder[16], name[DIGEST_SIZE];
    char sandbox[NAME_SIZE]; /* Its id, for a disk. */
    uint64_t size_bytes;     /* Zero for an image. */
};

/*
 * An array of the disks, snapshots, volumes and images that rows name, each once. ERR_DAMAGED if a
 * row has a name that Cordon would not have given, and that may therefore lead out of its folder.
 */
int contents_list_files(struct cordon_store *store, bool only_lasting, struct buf *out,
                        struct error *err);

/* `what` is such as "the policy of sandbox dev". */
typedef void sealed_value_fn(struct span what, struct span sealed, void *data);

int contents_visit_sealed(struct cordon_store *store, sealed_value_fn *visit, void *data,
                          struct error *err);

struct stored_ledger {
    uint64_t serial;
    char run[40]; /* As `cordon runs` shows it. */
    char state[16];
    uint64_t pauses;
    struct buf id, bytes;
    struct error loss; /* The message is empty unless the store lacks some of the run. */
};

/*
 * Reads the run after `ledger->serial` that has a ledger, or should have one, as of one moment.
 * Returns 1, or 0 after the last.
 */
int contents_next_ledger(struct cordon_store *store, struct stored_ledger *ledger,
                         struct error *err);

void stored_ledger_free(struct stored_ledger *ledger);
