/* What each tenant has under way in this process. Any thread may call these. */
#pragma once

#include "store/tenants.h"

struct load {
    uint64_t requests, visits, runs, sandboxes, memory_bytes, snapshot_bytes;
    /* Apart, so that no agent can lock out those who would stop it. */
    uint64_t deciders_requests;
};

/* Adds `more` to the tenant's load, or returns -EDQUOT with a message for the client. */
int quota_take(const struct tenant *tenant, struct load more, struct error *err);
void quota_return(const char *tenant, struct load less);

/* Whether its load, with what the store says that it holds, is within each quota that `asked` has.
 */
int quota_check(struct cordon_store *store, const struct tenant *tenant, struct load asked,
                struct error *err);

/* Both. It adds first and then looks, so of two that race one sees the other. */
int quota_admit(struct cordon_store *store, const struct tenant *tenant, struct load more,
                struct error *err);

/* -EDQUOT if one more request is over its rate, which agents and deciders each have. */
int quota_count_request(const struct tenant *tenant, bool is_deciders, struct error *err);

struct load quota_load(const char *tenant);
