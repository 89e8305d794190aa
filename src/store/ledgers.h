/* A run's ledger, in numbered parts that the store does not read. The library uses only this. */
#pragma once

#include "store/run_locks.h"

/* What a run's row says of its ledger. */
struct ledger_row {
    struct span id, file_name;
    struct span state; /* "running", "paused", "completed" or "failed" */
    uint32_t pauses;
    uint64_t updated_ms, expires_ms;
};

/* Adds the ledger's parts to `ledger`, and returns how many there are: zero for an unknown run. */
int ledger_rows_load(struct cordon_store *store, struct span id, struct buf *ledger,
                     uint64_t *expires_ms, struct error *err);

struct ledger_part {
    struct ledger_row row; /* As of this part. */
    uint32_t number;
    struct span bytes;
};

/*
 * It fails if that part exists, so two writers can never both go on. `is_by_owner` is for a
 * scheduler that has checked its epoch in the same transaction. Any other writer fences that.
 */
int ledger_rows_append(struct cordon_store *store, const struct ledger_part *part, bool is_by_owner,
                       struct error *err);

/* A run that is "running" with no claim on it is visited as "stopped". `visit` may fail too. */
int ledger_rows_list(struct cordon_store *store,
                     int (*visit)(const struct ledger_row *row, void *data, struct error *err),
                     void *data, struct error *err);

/*
 * Deletes up to `max_count` runs that had expired by then, and returns how many. It leaves those of
 * a stored tenant, which a server ends.
 */
int ledger_rows_prune(struct cordon_store *store, uint64_t by_ms, int max_count, struct error *err);
