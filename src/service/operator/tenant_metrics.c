#include "service/operator/tenant_metrics.h"

#include "service/context.h"
#include "store/approvals.h"

static int read_one(struct cordon_store *store, struct tenant_metrics *out, struct error *err)
{
    const char *name = out->tenant.name;
    out->requests = admission_read_counts(name);
    out->is_suspended = out->tenant.suspended_ms != 0;
    int rc = quota_read_load(store, name, true, &out->load, err);
    if (rc < 0)
        return rc;

    rc = approval_rows_count_pending(store, name, &out->pending_approvals, err);
    if (rc < 0)
        return rc;
    return usage_rows_total(store, name, (struct period){ 0, INT64_MAX }, &out->usage, err);
}

int tenant_metrics_list(struct service *service, struct buf *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf tenants = { 0 };
    rc = tenant_rows_list(context.store, &tenants, err);
    buf_each(&tenants, const struct tenant, tenant) {
        if (rc < 0 || tenant->removed_ms)
            continue;
        struct tenant_metrics metrics = { *tenant };
        rc = read_one(context.store, &metrics, err);
        buf_add(out, &metrics, sizeof(metrics));
    }
    return out->failed ? fail_memory(err) : rc;
}
