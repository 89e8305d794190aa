/* Totals over all tenants, since anyone who can reach the server can read them. */
#pragma once

#include "api/api.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

enum {
    STATUS_CLASS_COUNT = 6
};

static inline size_t status_class(unsigned status)
{
    return MIN(status / 100, STATUS_CLASS_COUNT - 1U);
}

extern atomic_size_t open_connection_count, open_stream_count;
extern atomic_uint_fast64_t certificate_expiry_seconds;

/* `route` may be NULL. */
void metrics_count_request(const struct route *route, unsigned status, uint64_t us);

/* In Prometheus's text format. */
int metrics_write(struct service *service, struct buf *out, struct error *err);

/* Adds the two lines that come before a metric's values. */
void metrics_describe(struct buf *out, const char *name, const char *type, const char *help);

/* ---- tenant_metrics.c ----------------------------------------------------------------------- */

void metrics_count_tenant_request(const char *tenant, unsigned status);

/* Serves /metrics with each tenant's too, on the operator's own listener. */
void metrics_serve_operator(struct connection *connection);
