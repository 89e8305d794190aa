/* What each tenant has under way in this process, and whether there is room for more. */
#pragma once

#include "service/caller.h"

struct load {
    uint64_t runs, sandboxes, memory_bytes, snapshot_bytes;
};

/* What it has under way here, and what the store says that it uses. Its snapshots take longer to
 * find. */
int quota_read_load(struct cordon_store *store, const char *tenant, bool has_snapshots,
                    struct load *out, struct error *err);

/* What it may still store, once `more_bytes` count against it too. */
int quota_read_room(struct cordon_store *store, const struct tenant *tenant, uint64_t more_bytes,
                    uint64_t *room_bytes, struct error *err);

/* Checks each quota that `asked` has against its load and what the store says that it uses. */
int quota_check(struct cordon_store *store, const struct tenant *tenant, struct load asked,
                struct error *err);

/* Adds to its load and then checks, so of two that race one sees the other. ERR_OVER_QUOTA. */
int quota_admit(struct cordon_store *store, const struct tenant *tenant, struct load more,
                struct error *err);
void quota_return(const char *tenant, struct load less);
