/* Changing a tenant. A server reads all this from the store at each request, so needs no restart.
 */
#pragma once

#include "policy/document.h"
#include "service/service.h"

/* What is zero or NULL stays as it is. */
struct tenant_change {
    struct tenant quotas; /* With its name. */
    bool allows_no_sandboxes;
    const struct document *ceiling;        /* One that is zero removes it. */
    const struct document *default_policy; /* The same. */
    const char *webhook_url;               /* An empty one removes it. */
    const char *detail;                    /* For the audit log. */
};

/*
 * Creates the tenant if it is new. A new webhook's secret is added to `secret`. A new ceiling holds
 * at once for its running sandboxes: each that it may not reach is a notice, and counts in the
 * number that this returns.
 */
int tenants_change(struct service *service, const struct caller *caller,
                   const struct tenant_change *change, struct buf *secret, struct error *err);

/* Gives each tenant's running sandboxes their policies again, with the values as they are now. */
int tenants_renew_policies(struct service *service, struct error *err);
