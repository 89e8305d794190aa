/* The approvals of which a tenant's webhook has yet to hear. approvals_add() adds them. */
#pragma once

#include "store/tenants.h"

struct announcement {
    char approval[ID_SIZE], tenant[NAME_SIZE];
    uint64_t due_ms, attempts;
};

/* An array of the first that is due for each tenant, or for only this one. */
int announcements_list_due(struct cordon_store *store, const char *tenant, struct buf *out,
                           struct error *err);
int announcements_put(struct cordon_store *store, const struct announcement *announcement,
                      struct error *err);
int announcements_remove(struct cordon_store *store, const char *approval, struct error *err);
