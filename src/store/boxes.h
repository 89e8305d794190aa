/*
 * A box is a tenant's sandbox: what a server knows of it, beside the sandbox that has its id for a
 * name. A session is the time from one of its starts to the next stop.
 */
#pragma once

#include "store/tenants.h"

enum {
    BOX_NAME_SIZE = 128 + 1,
    MAX_BOX_PORTS = 15,
    PORTS_SIZE = MAX_BOX_PORTS * sizeof("65535:65535") + 1
};

struct box {
    char id[OBJECT_ID_SIZE], tenant[NAME_SIZE], name[BOX_NAME_SIZE];
    char session[OBJECT_ID_SIZE]; /* Its latest. Empty while it is being created. */
    char snapshot[ID_SIZE];       /* Its current one. */
    char route_key[OBJECT_ID_SIZE];
    char tags[4096];        /* A JSON object, or empty. */
    char ports[PORTS_SIZE]; /* With a space after each. */
    uint64_t is_persistent;
    uint64_t needs_restore; /* Its next start is from its current snapshot. */
    uint64_t is_unsettled;  /* It has been started since its disk was last measured. */
    uint64_t stored_bytes;
    /* For its snapshots. Zero is no expiry, and no count. */
    uint64_t expiry_ms, keep_count, kept_expiry_ms, evicts;
    uint64_t created_ms, updated_ms;
};

/* Lists are arrays in a buffer. A lookup returns -ENOENT, with a message. */
int boxes_find(struct cordon_store *store, const char *tenant, struct span name, struct box *out,
               struct error *err);
int boxes_find_by_id(struct cordon_store *store, const char *id, struct box *out,
                     struct error *err);
int boxes_find_by_route(struct cordon_store *store, struct span key, struct box *out,
                        struct error *err);

struct box_query {
    const char *tenant;
    struct span order; /* createdAt, name, statusUpdatedAt or currentSnapshotId */
    struct span name_prefix, tag, tag_value; /* What is empty narrows nothing. */
    struct page page; /* A cursor is what they are ordered by, a space and an id. */
};

/* Without those that are being created. */
int boxes_list(struct cordon_store *store, const struct box_query *query, struct buf *out,
               struct error *err);

/* Those of one tenant, or with NULL all. */
int boxes_list_unsettled(struct cordon_store *store, const char *tenant, struct buf *out,
                         struct error *err);

int boxes_put(struct cordon_store *store, const struct box *box, struct error *err);

/* Only for one that has no sandbox: otherwise it goes with that. */
int boxes_remove(struct cordon_store *store, const char *id, struct error *err);

/* Sealed, or empty. */
int boxes_set_environment(struct cordon_store *store, const char *id, struct span sealed,
                          struct error *err);
int boxes_read_environment(struct cordon_store *store, const char *id, struct buf *out,
                           struct error *err);

struct box_session {
    char id[OBJECT_ID_SIZE], tenant[NAME_SIZE], box[OBJECT_ID_SIZE], box_name[BOX_NAME_SIZE];
    char snapshot[ID_SIZE];  /* That it started from. */
    char routes[PORTS_SIZE]; /* "GUEST:HOST " for each port that is on the host's loopback. */
    char stop_reason[sizeof(struct error)];
    uint64_t vcpus, memory_bytes, timeout_ms;
    uint64_t created_ms, started_ms, stopped_ms;  /* Zero for what has not happened. */
    uint64_t cpu_ms, ingress_bytes, egress_bytes; /* Once it has stopped. */
    uint64_t has_lost_writes;
};

int sessions_add(struct cordon_store *store, const struct box_session *session, struct error *err);

/* Stores its start, its timeout and its routes. */
int sessions_update(struct cordon_store *store, const struct box_session *session,
                    struct error *err);

/* Ends those of a box whose supervisor did not get to, as its sandbox's record has it. */
int sessions_close(struct cordon_store *store, const struct sandbox_record *sandbox,
                   struct error *err);

int sessions_find(struct cordon_store *store, const char *tenant, const char *id,
                  struct box_session *out, struct error *err);

/* Of one box if that is not NULL. */
int sessions_list(struct cordon_store *store, const char *tenant, const char *box, struct page page,
                  struct buf *out, struct error *err);

/* Of those that have stopped. */
int sessions_total(struct cordon_store *store, const char *box, struct usage *usage,
                   uint64_t *duration_ms, struct error *err);

int sessions_count_running(struct cordon_store *store, uint64_t *count, struct error *err);

/* Removes those that stopped before this time, and whose box has gone. */
int sessions_prune(struct cordon_store *store, uint64_t before_ms, struct error *err);

struct holdings {
    uint64_t running_count, memory_bytes;
    uint64_t snapshot_bytes; /* With the disks of stopped boxes. It takes longer to find. */
};

int holdings_read(struct cordon_store *store, const char *tenant, bool has_snapshots,
                  struct holdings *out, struct error *err);
