#include "service/operator/tenant_metrics.h"

#include "service/operator/each_tenant.h"
#include "store/approvals.h"
#include "store/audit.h"

static int read_one(struct cordon_store *store, struct tenant_metrics *out, struct error *err)
{
    const char *name = out->tenant.name;
    out->requests = admission_read_counts(name);
    out->is_suspended = out->tenant.suspended_ms != 0;
    int rc = quota_read_load(store, name, true, &out->load, err);
    if (rc < 0)
        return rc;

    rc = audit_rows_measure(store, name, &out->audit_bytes, err);
    if (rc < 0)
        return rc;

    uint64_t key_expiry_ms;
    rc = key_rows_find_next_expiry(store, name, &key_expiry_ms, err);
    if (rc < 0)
        return rc;
    out->key_expiry_seconds = key_expiry_ms / 1000;

    rc = approval_rows_count_pending(store, name, &out->pending_approvals, err);
    if (rc < 0)
        return rc;
    return usage_rows_total(store, name, (struct period){ 0, INT64_MAX }, &out->usage, err);
}

static int add_metrics(const struct context *context, struct tenant *tenant, void *data,
                       struct error *err)
{
    struct buf *out = data;
    if (tenant->removed_ms)
        return 0;

    struct tenant_metrics metrics = { *tenant };
    int rc = read_one(context->store, &metrics, err);
    if (rc < 0)
        return rc;

    buf_add(out, &metrics, sizeof(metrics));
    return out->failed ? fail_memory(err) : 0;
}

int tenant_metrics_list(struct service *service, struct buf *out, struct error *err)
{
    return tenants_visit_each(service, add_metrics, out, err);
}
