/* Sessions. A session is the time from one start of a sandbox to its stop. */
#pragma once

#include "protocol/usage.h"
#include "store/sandboxes.h"

struct session_row {
    char id[OBJECT_ID_SIZE], tenant[NAME_SIZE];
    char sandbox[NAME_SIZE], sandbox_name[SANDBOX_NAME_SIZE];
    char image_name[IMAGE_NAME_SIZE]; /* Once it has started. */
    char folder[IMAGE_FOLDER_SIZE];   /* The same: that image's WORKDIR, if it has one. */
    char snapshot[ID_SIZE];           /* That it started from. */
    char routes[PORTS_SIZE]; /* "GUEST:HOST " for each port that is on the host's loopback. */
    char stop_reason[sizeof(struct error)];
    char memory_loss[MEMORY_LOSS_SIZE]; /* Why it has not begun with the memory that was saved. */
    uint64_t vcpus, memory_bytes, timeout_ms;
    uint64_t created_ms, started_ms, stopped_ms;  /* Zero for what has not happened. */
    uint64_t cpu_ms, ingress_bytes, egress_bytes; /* Once it has stopped. */
    uint64_t has_lost_writes;
    /* Up to when, and how much of each of its counts, its tenant's usage has. */
    uint64_t metered_ms, metered_cpu_ms, metered_ingress_bytes, metered_egress_bytes;
};

int session_row_add(struct cordon_store *store, const struct session_row *row, struct error *err);

/* Stores its start, image, timeout and routes. ERR_NOT_RUNNING if it has stopped. */
int session_row_update(struct cordon_store *store, const struct session_row *row,
                       struct error *err);

/* The same, and until its stop is recorded, its sandbox counts as having lost its last writes. */
int session_row_start(struct cordon_store *store, const struct session_row *row, struct error *err);

/* How a machine has ended. */
struct stop_report {
    const char *disk;
    struct span session; /* Empty if it was never told of one. */
    struct span reason;
    struct usage usage;
    bool has_lost_writes, is_paused;
};

/* In the caller's transaction. Nothing changes if its sandbox has gone on to another session. */
int session_row_stop(struct cordon_store *store, const struct stop_report *end, struct error *err);

/* Replaces the reason of a sandbox's last stop or of its next, and that of its latest session. */
int session_row_set_stop_reason(struct cordon_store *store, const struct sandbox_row *sandbox,
                                const char *reason, bool has_lost_writes, struct error *err);

/* For a stop that wrote every file, in case its supervisor could not have that recorded. */
int session_row_note_clean_stop(struct cordon_store *store, const struct sandbox_row *sandbox,
                                struct error *err);

/* Ends those of a sandbox whose stop nobody has recorded, unless its epoch has moved on. */
int session_rows_close(struct cordon_store *store, const struct sandbox_row *sandbox,
                       struct error *err);

/* ERR_NOT_FOUND unless it is this tenant's. */
int session_row_find(struct cordon_store *store, const char *tenant, const char *id,
                     struct session_row *out, struct error *err);

/* An array, of one sandbox's if that is not NULL. */
int session_rows_list(struct cordon_store *store, const char *tenant, const char *sandbox,
                      struct page page, struct buf *out, struct error *err);

/* Of those of a sandbox that have stopped. */
int session_rows_total(struct cordon_store *store, const char *sandbox, struct usage *usage,
                       uint64_t *duration_ms, struct error *err);

/* Returns 1 if the newest of a sandbox was admitted, but has not started. */
int session_rows_last_is_unstarted(struct cordon_store *store, const char *sandbox,
                                   struct error *err);

/* Of all tenants. */
int session_rows_count_running(struct cordon_store *store, uint64_t *count, struct error *err);

/* An array of those that their tenant's usage lacks some of: one tenant's, or with NULL all. */
int session_rows_list_unsettled(struct cordon_store *store, const char *tenant, struct buf *out,
                                struct error *err);

/*
 * Stores how far it is metered, and returns 1, unless someone has metered it since `earlier` was
 * read. With `is_settled`, that is all that there will be.
 */
int session_row_set_metered(struct cordon_store *store, const struct session_row *row,
                            const struct session_row *earlier, bool is_settled, struct error *err);

/* Removes a few of a tenant's that stopped before this time, and whose sandbox has gone. */
int session_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                       struct error *err);
