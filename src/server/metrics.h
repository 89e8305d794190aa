/* Totals over all tenants, since anyone who can reach the server can read them. */
#pragma once

#include "server/routes.h"

struct metrics {
    atomic_uint_fast64_t runs_under_way, runs_completed, runs_failed, runs_paused;
    atomic_uint_fast64_t webhooks_delivered, webhooks_failed;
    atomic_uint_fast64_t warm_machines, warm_starts, other_starts;
    atomic_uint_fast64_t executions, executions_under_way;
};

extern struct metrics metrics;

/* `route` may be NULL. */
void metrics_count_request(const struct route *route, unsigned status, uint64_t us);
