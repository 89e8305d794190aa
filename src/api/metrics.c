#include "api/metrics.h"

#include "base/io.h"
#include "base/thread_pool.h"
#include "service/traces.h"

#include <fcntl.h>
#include <inttypes.h>

enum {
    MAX_ROUTES = 256
};

static const double bounds_seconds[] = { 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60 };

struct route_counts {
    _Atomic(const struct route *) route;
    atomic_uint_fast64_t by_class[STATUS_CLASS_COUNT];
};

atomic_size_t open_connection_count, open_stream_count;
atomic_uint_fast64_t certificate_expiry_seconds;
/* On its own too, because increase() does not see the first count of a new series. */
static atomic_uint_fast64_t failure_count;
/* A route takes the first free one at its first request. The last is for what matched none. */
static struct route_counts requests[MAX_ROUTES + 1];
static atomic_uint_fast64_t durations[ARRAY_LEN(bounds_seconds) + 1], total_us;

static struct route_counts *counts_of(const struct route *route)
{
    for (size_t i = 0; route && i < MAX_ROUTES; i++) {
        const struct route *owner = requests[i].route;
        if (!owner && atomic_compare_exchange_strong(&requests[i].route, &owner, route))
            owner = route;
        if (owner == route)
            return &requests[i];
    }
    return &requests[MAX_ROUTES];
}

void metrics_count_request(const struct route *route, unsigned status, uint64_t us)
{
    size_t bucket = 0;
    while (bucket < ARRAY_LEN(bounds_seconds) && (double)us > bounds_seconds[bucket] * 1e6)
        bucket++;
    counts_of(route)->by_class[status_class(status)]++;
    failure_count += status >= 500;
    durations[bucket]++;
    total_us += us;
}

void metrics_describe(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP cordon_%s %s\n# TYPE cordon_%s %s\n", name, help, name, type);
}

static void add_route(struct buf *out, const struct route_counts *counts)
{
    const struct route *route = counts->route;
    for (size_t i = 0; i < STATUS_CLASS_COUNT; i++)
        if (counts->by_class[i])
            buf_printf(out,
                       "cordon_http_requests_total{method=\"%s\",route=\"%s\",status=\"%zuxx\"}"
                       " %" PRIu64 "\n",
                       route ? route->method : "", route ? route->path : "other", i,
                       (uint64_t)counts->by_class[i]);
}

static void add_requests(struct buf *out)
{
    metrics_describe(out, "http_requests_total", "counter", "Requests that have been answered.");
    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        add_route(out, &requests[i]);

    static const char name[] = "http_request_duration_seconds";
    uint64_t count = 0;
    metrics_describe(out, name, "histogram", "From a request's head to the end of its answer.");
    for (size_t i = 0; i < ARRAY_LEN(bounds_seconds); i++)
        buf_printf(out, "cordon_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds_seconds[i],
                   count += durations[i]);
    count += durations[ARRAY_LEN(bounds_seconds)];
    buf_printf(out,
               "cordon_%s_bucket{le=\"+Inf\"} %" PRIu64
               "\ncordon_%s_sum %f\ncordon_%s_count %" PRIu64 "\n",
               name, count, name, (double)total_us / 1e6, name, count);
}

int metrics_write(struct service *service, struct buf *out, struct error *err)
{
    uint64_t pending_count, sandbox_count;
    int rc = service_read_totals(service, &pending_count, &sandbox_count, err);
    if (rc < 0)
        return rc;

    uint64_t home_bytes, cache_bytes;
    rc = service_read_free_space(service, &home_bytes, &cache_bytes, err);
    if (rc < 0)
        return rc;

    const struct service_metrics *metrics = service_metrics(service);
    const struct {
        const char *name, *help;
        uint64_t value;
    } values[] = {
        { "http_failures_total", "Requests that got a status from 500 on.", failure_count },
        { "certificate_expiry_seconds", "When the TLS certificate expires, or 0 without one.",
          certificate_expiry_seconds },
        { "connections", "Open connections.", open_connection_count },
        { "streams", "Requests that wait without a thread.", open_stream_count },
        { "busy_threads", "Threads that are at work on a request or a task.",
          thread_pool_busy_count() },
        { "resident_bytes", "The server's own memory.",
          io_read_counter(AT_FDCWD, "/proc/self/status", "\nVmRSS:") * 1024 },
        { "runs_under_way", "Runs that have a worker.", metrics->runs_under_way },
        { "runs_completed_total", "Runs that have completed.", metrics->runs_completed },
        { "runs_failed_total", "Runs that have failed.", metrics->runs_failed },
        { "runs_paused_total", "Pauses of runs.", metrics->runs_paused },
        { "approvals_pending", "Approvals that wait for a person.", pending_count },
        { "webhooks_delivered_total", "Webhooks that were taken.", metrics->webhooks_delivered },
        { "webhooks_failed_total", "Attempts at a webhook that failed.", metrics->webhooks_failed },
        { "sandboxes_running", "Tenants' sandboxes that are running.", sandbox_count },
        { "warm_machines", "Machines that are ready in the pool.", metrics->warm_machines },
        { "warm_starts_total", "Sandboxes that came from the pool.", metrics->warm_starts },
        { "other_starts_total", "Starts that did not.", metrics->other_starts },
        { "executions_total", "One-call executions that were admitted.", metrics->executions },
        { "executions_under_way", "Machines that they have now.", metrics->executions_under_way },
        { "spans_dropped_total", "Spans that there was no room for.", traces_dropped_count() },
        { "trace_exports_failed_total", "Batches of spans that the collector did not take.",
          metrics->trace_exports_failed },
        { "state_free_bytes", "Room on the state folder's file system.", home_bytes },
        { "cache_free_bytes", "Room on the cache's file system.", cache_bytes },
    };
    add_requests(out);
    for (size_t i = 0; i < ARRAY_LEN(values); i++) {
        metrics_describe(out, values[i].name,
                         strstr(values[i].name, "_total") ? "counter" : "gauge", values[i].help);
        buf_printf(out, "cordon_%s %" PRIu64 "\n", values[i].name, values[i].value);
    }
    return out->failed ? fail_memory(err) : 0;
}
