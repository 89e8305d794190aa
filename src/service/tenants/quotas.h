/* What each tenant has under way in this process, and whether there is room for more. */
#pragma once

#include "service/caller.h"

struct load {
    uint64_t requests, port_connections, runs, sandboxes, memory_bytes, snapshot_bytes;
    /* Apart, so that no agent can lock out those who would stop it. */
    uint64_t deciders_requests;
};

/* Adds `more` to the tenant's load, or fails with ERR_OVER_QUOTA. */
int quota_take(const struct tenant *tenant, struct load more, struct error *err);
void quota_return(const char *tenant, struct load less);

struct load quota_load(const char *tenant);

/* Checks each quota that `asked` has against its load and what the store says that it uses. */
int quota_check(struct cordon_store *store, const struct tenant *tenant, struct load asked,
                struct error *err);

/* Takes and then checks, so of two that race one sees the other. */
int quota_admit(struct cordon_store *store, const struct tenant *tenant, struct load more,
                struct error *err);

/* Counts a request against the rate, and takes its load, which is to be returned at its end. */
int quota_admit_request(const struct caller *caller, struct load *taken, struct error *err);
