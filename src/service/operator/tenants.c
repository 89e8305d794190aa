#include "service/operator/tenants.h"

#include "base/log.h"
#include "sandbox/network.h"
#include "service/sandboxes/sandboxes.h"
#include "service/sandboxes/upkeep.h"
#include "service/sealed.h"
#include "service/tenants/signing.h"
#include "service/tenants/tenants.h"
#include "tools/endpoint.h"

#define MAX_TIME_MS (UINT64_C(365) * 86400 * 1000)

static int check_change(const struct tenant_change *change, struct error *err)
{
    const struct tenant *quotas = &change->quotas;
    struct span url = span_of(change->webhook_url);
    if (MAX(quotas->max_run_ms, MAX(quotas->max_lifetime_ms, quotas->approval_ms)) > MAX_TIME_MS)
        return fail(err, ERR_INVALID, "a time is at most 365d");
    if (MAX(quotas->keep_runs_ms, MAX(quotas->keep_logs_ms, quotas->keep_audit_ms)) > CENTURY_MS)
        return fail(err, ERR_INVALID, "nothing is kept for more than 36525d");
    if (url.len >= URL_SIZE)
        return fail(err, ERR_INVALID, "a webhook's URL has fewer than %d bytes", URL_SIZE);
    if (url.len && endpoint_check_url(url.data, err) < 0)
        return fail(err, ERR_INVALID, "the webhook: %s", err->message);
    return name_check(quotas->name, err);
}

/* Running sandboxes get it from this process, so its values must resolve here. */
static int check_ceiling(const struct context *context, const struct tenant_change *change,
                         struct error *err)
{
    struct stored_usage usage;
    int rc = tenant_row_read_usage(context->store, change->quotas.name, false, &usage, err);
    if (rc < 0 || !usage.running_count)
        return rc;

    auto_buf struct buf request = { 0 };
    rc = network_prepare(change->ceiling, NULL, NULL, &request, err);
    if (rc < 0)
        return fail(err, rc, "it cannot be given to the tenant's running sandboxes from here: %s",
                    err->message);
    return 0;
}

static int store_ceiling(const struct context *context, const struct tenant_change *change,
                         struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = document_seal(change->ceiling, &sealed, err);
    if (rc < 0)
        return rc;
    return tenant_row_set_policy(context->store, change->quotas.name, buf_span(&sealed), err);
}

/* It is the tenant's own from then on, so it can have no more than the tenant could write. */
static int store_default_policy(const struct context *context, const struct tenant_change *change,
                                struct error *err)
{
    int rc = tenant_check_policy(context->store, change->quotas.name, change->default_policy, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf sealed = { 0 };
    rc = document_seal(change->default_policy, &sealed, err);
    if (rc < 0)
        return rc;
    return tenant_row_set_default_policy(context->store, change->quotas.name, buf_span(&sealed),
                                         err);
}

static int store_webhook(const struct context *context, const struct tenant_change *change,
                         struct buf *secret, struct error *err)
{
    struct tenant tenant = change->quotas;
    COPY_TEXT(tenant.webhook_url, change->webhook_url);
    int rc = object_id_new("whk", tenant.webhook_salt, err);
    if (rc == 0 && tenant.webhook_url[0])
        rc = webhook_secret(&tenant, secret, err);
    if (rc < 0)
        return rc;
    return tenant_row_set_webhook(context->store, &tenant, err);
}

static int store_change(const struct context *context, const struct tenant_change *change,
                        struct buf *secret, struct error *err)
{
    const char *name = change->quotas.name;
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    int is_new = tenant_ensure(context->store, name, err);
    if (is_new < 0)
        return is_new;

    rc = tenant_row_set_quotas(context->store, &change->quotas, change->allows_no_sandboxes, err);
    if (rc == 0 && change->webhook_url)
        rc = store_webhook(context, change, secret, err);
    if (rc == 0 && change->ceiling)
        rc = store_ceiling(context, change, err);
    if (rc == 0 && change->default_policy)
        rc = store_default_policy(context, change, err);
    if (rc < 0)
        return rc;

    struct audit_entry entry = { name, context->caller->actor, "tenant.set", name, change->detail };
    rc = audit_row_add(context->store, &entry, err);
    if (rc < 0)
        return rc;

    rc = store_commit(&transaction, err);
    if (rc == 0 && is_new)
        tenant_announce_new(context, name);
    return rc;
}

/* Returns how many have failed. */
static int renew_running(const struct context *context, const char *tenant, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = sandbox_rows_list_active(context->store, tenant, &rows, err);
    if (rc < 0)
        return rc;

    int failed_count = 0;
    buf_each(&rows, const struct sandbox_row, row) {
        if (!row->tenant[0] || policy_renew(context, row->id, err) == 0)
            continue;
        context_notify(context, err->message);
        if (!context->service->settings.on_notice)
            log_message("error", "reload", row->id, err->message);
        failed_count++;
    }
    return failed_count;
}

int tenants_change(struct service *service, const struct caller *caller,
                   const struct tenant_change *change, struct buf *secret, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    rc = check_change(change, err);
    if (rc == 0 && change->ceiling)
        rc = check_ceiling(&context, change, err);
    if (rc < 0)
        return rc;

    rc = store_change(&context, change, secret, err);
    if (rc < 0 || !change->ceiling)
        return rc;
    return renew_running(&context, change->quotas.name, err);
}

int tenants_renew_policies(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;
    return renew_running(&context, NULL, err);
}
