/* The approvals of which a tenant's webhook has yet to hear. approval_row_add() adds them. */
#pragma once

#include "base/id.h"
#include "store/store.h"

struct delivery {
    char approval[ID_SIZE], tenant[NAME_SIZE];
    uint64_t due_ms, attempts;
};

/* An array of the first that is due for each tenant, or for only this one. */
int delivery_rows_list_due(struct cordon_store *store, const char *tenant, struct buf *out,
                           struct error *err);

/* Counts a failed attempt, unless another sender has counted one since this was read. */
int delivery_row_postpone(struct cordon_store *store, const struct delivery *delivery,
                          uint64_t due_ms, struct error *err);

int delivery_row_remove(struct cordon_store *store, const char *approval, struct error *err);
