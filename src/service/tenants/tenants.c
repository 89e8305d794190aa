#include "service/tenants/tenants.h"

#include "base/time.h"
#include "service/context.h"
#include "service/sealed.h"

#include <inttypes.h>

enum {
    ADMIN_AUDIT_RESERVE_BYTES = 64 * 1024 * 1024
};

struct tenant tenant_new(const char *name)
{
    const uint64_t gib = 1 << 30, minute_ms = 60000, day_ms = 1440 * minute_ms;
    struct tenant tenant = {
        .created_ms = wall_ms(),
        .max_runs = 16,
        .max_sandboxes = 8,
        .max_memory_bytes = 8 * gib,
        .max_snapshot_bytes = 50 * gib,
        .max_audit_bytes = 10 * gib,
        .max_rate = 500,
        .max_run_ms = 5 * minute_ms,
        .max_lifetime_ms = day_ms,
        .approval_ms = day_ms,
        .keep_runs_ms = 30 * day_ms,
    };
    COPY_TEXT(tenant.name, name);
    return tenant;
}

int tenant_ensure(struct cordon_store *store, const char *name, struct error *err)
{
    int rc = name_check(name, err);
    if (rc < 0)
        return rc;

    struct tenant tenant = tenant_new(name);
    rc = tenant_row_add(store, &tenant, err);
    if (rc != ERR_EXISTS)
        return rc < 0 ? rc : 1;
    return tenant_find_present(store, name, &tenant, err);
}

int tenant_find_present(struct cordon_store *store, const char *name, struct tenant *out,
                        struct error *err)
{
    int rc = tenant_row_find(store, name, out, err);
    if (rc == 0 && out->removed_ms)
        return fail(err, ERR_EXISTS,
                    "tenant %s has been removed, and its name stays with its audit log", name);
    return rc;
}

void tenant_announce_new(const struct context *context, const char *name)
{
    char notice[NAME_SIZE + 32];
    snprintf(notice, sizeof(notice), "%s is a new tenant", name);
    context_notify(context, notice);
}

int tenant_load_default_policy(struct cordon_store *store, const char *tenant, struct document *out,
                               struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = tenant_row_read_default_policy(store, tenant, &sealed, err);
    if (rc < 0)
        return rc;

    rc = document_unseal(buf_span(&sealed), out, err);
    if (rc < 0)
        return fail(err, rc, "the default policy of tenant %s cannot be read: %s", tenant,
                    err->message);
    return 0;
}

int tenant_load_ceiling(struct cordon_store *store, const char *tenant, struct document *out,
                        struct error *err)
{
    auto_buf struct buf sealed = { 0 };
    int rc = tenant_row_read_policy(store, tenant, &sealed, err);
    if (rc < 0)
        return rc;

    rc = document_unseal(buf_span(&sealed), out, err);
    if (rc < 0)
        return fail(err, rc, "the policy of tenant %s cannot be read, so give it one again: %s",
                    tenant, err->message);
    if (!out->text.len)
        buf_add_str(&out->text, POLICY_ALLOW_ALL);
    return out->text.failed ? fail_memory(err) : sealed.len > 0;
}

int tenants_list(struct service *service, const struct caller *caller, struct buf *out,
                 struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;
    return tenant_rows_list(context.store, out, err);
}

int tenants_read_usage(struct service *service, const struct caller *caller, struct load *out,
                       struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return quota_read_load(context.store, caller->tenant.name, true, out, err);
}

int tenants_read_ceiling(struct service *service, const struct caller *caller, const char *tenant,
                         struct document *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    rc = tenant_load_ceiling(context.store, tenant, out, err);
    return MIN(rc, 0);
}

int tenants_act_for(struct service *service, struct caller *caller, const char *name,
                    struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;
    return tenant_row_find(context.store, name, &caller->tenant, err);
}

int tenants_list_audit(struct service *service, const struct caller *caller, uint64_t after,
                       uint64_t limit, audit_entry_fn *visit, void *data, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_ADMINISTER, err);
    if (rc < 0)
        return rc;
    return audit_rows_list(context.store, caller->tenant.name, after, limit, visit, data, err);
}

int tenant_check_audit_room(const struct caller *caller, struct error *err)
{
    /* So that no agent can fill the log to keep an admin from cleaning up after it. */
    uint64_t reserve_bytes = caller->role == ROLE_ADMIN ? ADMIN_AUDIT_RESERVE_BYTES : 0;
    uint64_t max_bytes = caller->tenant.max_audit_bytes + reserve_bytes;
    if (!caller_has_quotas(caller) || caller->audit_bytes < max_bytes)
        return 0;
    return fail(err, ERR_OVER_QUOTA,
                "the tenant's audit log is full at %" PRIu64 " bytes: ask the operator",
                caller->tenant.max_audit_bytes);
}

int tenants_authorize(struct service *service, const struct caller *caller,
                      enum permission permission, const char *subject, const char *detail,
                      struct error *err)
{
    if (caller_may(caller, permission))
        return permission == MAY_WORK ? tenant_check_audit_room(caller, err) : 0;

    int rc = tenant_check_audit_room(caller, err);
    if (rc < 0)
        return rc;

    auto_context struct context context = { 0 };
    rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc = context_audit(&context, caller->tenant.name, "request.forbidden", subject, detail, err);
    if (rc < 0)
        return rc;
    return fail(err, ERR_FORBIDDEN, "a key with the role %s may not do this", caller->key.role);
}

int tenant_check_policy(struct cordon_store *store, const char *tenant,
                        const struct document *document, struct error *err)
{
    auto_document struct document ceiling = { 0 };
    int rc = tenant_load_ceiling(store, tenant, &ceiling, err);
    if (rc < 0)
        return rc;

    auto_policy struct policy *policy = NULL;
    rc = policy_parse_under(document_text(document), buf_span(&ceiling.text), &policy, err);
    if (rc == 0)
        rc = policy_check_subnets(policy, err);
    if (rc == ERR_INVALID)
        return fail(err, rc, "the network policy is refused: %s", err->message);
    return rc;
}
