/* What a server's metrics say of each tenant. */
#pragma once

#include "service/tenants/admission.h"
#include "service/tenants/tenants.h"
#include "store/usage.h"

struct tenant_metrics {
    struct tenant tenant;
    struct load load;
    struct request_counts requests;
    struct usage_amounts usage; /* Since the tenant was made. */
    uint64_t pending_approvals, is_suspended, audit_bytes, key_expiry_seconds;
};

/* An array, for the tenants that have not been removed. */
int tenant_metrics_list(struct service *service, struct buf *out, struct error *err);
