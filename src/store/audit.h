/* The log of what each tenant has done. An entry goes only after its tenant's keep_audit_ms. */
#pragma once

#include "store/store.h"

/* Any text may be NULL. In a list, each lasts only as long as the call that gives it. */
struct audit_entry {
    const char *tenant, *actor, *action, *subject, *detail;
    uint64_t number, time_ms; /* The store sets these. Each tenant's are numbered from 1. */
};

typedef void audit_entry_fn(const struct audit_entry *entry, void *data);

int audit_row_add(struct cordon_store *store, const struct audit_entry *entry, struct error *err);

int audit_rows_list(struct cordon_store *store, const char *tenant, uint64_t after, uint64_t limit,
                    audit_entry_fn *visit, void *data, struct error *err);

int audit_rows_measure(struct cordon_store *store, const char *tenant, uint64_t *bytes,
                       struct error *err);

/* Removes a few of its oldest, if they are from before this time, and returns how many. */
int audit_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                     struct error *err);
