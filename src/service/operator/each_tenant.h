/* For the service's own work on all tenants. */
#pragma once

#include "service/context.h"
#include "service/tenants/tenants.h"

typedef int tenant_visit_fn(const struct context *context, struct tenant *tenant, void *data,
                            struct error *err);

/* Removed ones too. It goes on after a failure, so that no tenant holds up the rest. */
int tenants_visit_each(struct service *service, tenant_visit_fn *visit, void *data,
                       struct error *err);
