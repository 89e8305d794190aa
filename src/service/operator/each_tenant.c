#include "service/operator/each_tenant.h"

int tenants_visit_each(struct service *service, tenant_visit_fn *visit, void *data,
                       struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf tenants = { 0 };
    rc = tenant_rows_list(context.store, &tenants, err);
    if (rc < 0)
        return rc;

    int first_failure = 0;
    struct error later;
    buf_each(&tenants, struct tenant, tenant) {
        rc = visit(&context, tenant, data, first_failure ? &later : err);
        if (rc < 0 && !first_failure)
            first_failure = rc;
    }
    return first_failure;
}
