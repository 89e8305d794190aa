/* Totals over all tenants, since anyone who can reach the server can read them. */
#pragma once

#include "api/api.h"

extern atomic_size_t open_connection_count;

/* `route` may be NULL. */
void metrics_count_request(const struct route *route, unsigned status, uint64_t us);

/* In Prometheus's text format. */
int metrics_write(struct service *service, struct buf *out, struct error *err);
