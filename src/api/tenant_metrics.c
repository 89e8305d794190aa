/* The metrics that name tenants. No tenant may read another's, so they have a port of their own. */
#include "service/operator/tenant_metrics.h"

#include "api/dispatch.h"
#include "api/metrics.h"
#include "api/reply.h"
#include "base/name_table.h"

#include <inttypes.h>

#define AT(field) offsetof(struct tenant_metrics, field)

static const struct tenant_metric {
    const char *name, *help;
    size_t offset;
    bool is_in_us;
} metrics[] = {
    { "tenant_suspended", "Whether it is suspended.", AT(is_suspended) },
    { "tenant_requests_open", "Its requests, streams included.", AT(requests.open) },
    { "tenant_requests_on_threads", "Those of them that have a thread.", AT(requests.on_threads) },
    { "tenant_approvals_pending", "Its approvals that wait.", AT(pending_approvals) },
    { "tenant_runs_under_way", "Its runs that have a worker.", AT(load.runs) },
    { "tenant_runs_quota", "How many it may have.", AT(tenant.max_runs) },
    { "tenant_sandboxes_running", "Its sandboxes and executions.", AT(load.sandboxes) },
    { "tenant_sandboxes_quota", "How many it may have.", AT(tenant.max_sandboxes) },
    { "tenant_memory_bytes", "The memory of what it has under way.", AT(load.memory_bytes) },
    { "tenant_memory_quota_bytes", "How much it may have.", AT(tenant.max_memory_bytes) },
    { "tenant_stored_bytes", "Its snapshots, stopped disks and runs.", AT(load.snapshot_bytes) },
    { "tenant_stored_quota_bytes", "How much it may store.", AT(tenant.max_snapshot_bytes) },
    { "tenant_audit_bytes", "The size of its audit log.", AT(audit_bytes) },
    { "tenant_audit_quota_bytes", "How large that may grow.", AT(tenant.max_audit_bytes) },
    { "tenant_key_expiry_seconds", "When its next key that has not been rotated expires, or 0.",
      AT(key_expiry_seconds) },
    { "tenant_runs_total", "The runs that it has started.", AT(usage.runs) },
    { "tenant_sessions_total", "The starts of its sandboxes.", AT(usage.sessions) },
    { "tenant_executions_total", "Its one-call executions.", AT(usage.executions) },
    { "tenant_cpu_seconds_total", "The CPU time that it has used.", AT(usage.cpu_us), true },
    { "tenant_egress_bytes_total", "What its sandboxes have sent.", AT(usage.egress_bytes) },
    { "tenant_ingress_bytes_total", "What they have received.", AT(usage.ingress_bytes) },
};

struct answer_counts {
    atomic_uint_fast64_t refused, by_class[STATUS_CLASS_COUNT];
};

static struct name_table answers = NAME_TABLE_OF(struct answer_counts);

void metrics_count_tenant_request(const char *tenant, unsigned status)
{
    struct answer_counts *counts = name_table_get(&answers, tenant);
    counts->by_class[status_class(status)]++;
    counts->refused += status == 429;
}

/* name_check() lets no tenant's name have a character that a label must escape. */
static void add_metric(struct buf *out, const struct tenant_metric *metric,
                       const struct buf *tenants)
{
    metrics_describe(out, metric->name, strstr(metric->name, "_total") ? "counter" : "gauge",
                     metric->help);
    buf_each(tenants, const struct tenant_metrics, each) {
        uint64_t value = *(const uint64_t *)(const void *)((const char *)each + metric->offset);
        buf_printf(out, "cordon_%s{tenant=\"%s\"} %.15g\n", metric->name, each->tenant.name,
                   (double)value * (metric->is_in_us ? 1e-6 : 1));
    }
}

static void add_requests(struct buf *out, const struct buf *tenants)
{
    static const char name[] = "tenant_requests_total";
    metrics_describe(out, name, "counter", "Its requests that have been answered.");
    buf_each(tenants, const struct tenant_metrics, each) {
        const struct answer_counts *counts = name_table_get(&answers, each->tenant.name);
        for (size_t i = 0; i < STATUS_CLASS_COUNT; i++)
            if (counts->by_class[i])
                buf_printf(out, "cordon_%s{tenant=\"%s\",status=\"%zuxx\"} %" PRIu64 "\n", name,
                           each->tenant.name, i, (uint64_t)counts->by_class[i]);
    }
}

static void add_refusals(struct buf *out, const struct buf *tenants)
{
    static const char name[] = "tenant_requests_refused_total";
    metrics_describe(out, name, "counter", "Its requests that got 429.");
    buf_each(tenants, const struct tenant_metrics, each) {
        const struct answer_counts *counts = name_table_get(&answers, each->tenant.name);
        buf_printf(out, "cordon_%s{tenant=\"%s\"} %" PRIu64 "\n", name, each->tenant.name,
                   (uint64_t)counts->refused);
    }
}

static int serve(struct request *r)
{
    int rc = request_read_target(r);
    if (rc < 0)
        return rc;
    if (!span_is(r->view.path, "/metrics") || !span_is(r->head->method, "GET"))
        return fail(&r->err, ERR_NOT_FOUND, "this port has only GET /metrics");

    auto_buf struct buf text = { 0 };
    rc = metrics_write(r->service, &text, &r->err);
    if (rc < 0)
        return rc;

    auto_buf struct buf tenants = { 0 };
    rc = tenant_metrics_list(r->service, &tenants, &r->err);
    if (rc < 0)
        return rc;

    add_requests(&text, &tenants);
    add_refusals(&text, &tenants);
    for (size_t i = 0; i < ARRAY_LEN(metrics); i++)
        add_metric(&text, &metrics[i], &tenants);
    if (text.failed)
        return fail_memory(&r->err);
    return reply(r, 200, METRICS_TYPE, buf_span(&text));
}

void metrics_serve_operator(struct connection *connection)
{
    dispatch_with(connection, serve);
}
