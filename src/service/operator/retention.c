#include "service/operator/retention.h"

#include "base/time.h"
#include "blobs/command_logs.h"
#include "sandbox/network_log.h"
#include "service/operator/each_tenant.h"
#include "service/sandboxes/upkeep.h"
#include "store/approvals.h"
#include "store/audit.h"
#include "store/runs.h"
#include "store/sessions.h"

enum {
    /* So that no tenant's backlog keeps the others' from being pruned. */
    MAX_ROUNDS = 500
};

typedef int prune_fn(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                     struct error *err);

struct pruning {
    const char *tenant;
    uint64_t before_ms;
    prune_fn *prune;
};

static uint64_t time_before(uint64_t kept_ms)
{
    uint64_t now_ms = wall_ms();
    return now_ms - MIN(now_ms, kept_ms);
}

static int prune_some(struct cordon_store *store, void *data, struct error *err)
{
    const struct pruning *pruning = data;
    return pruning->prune(store, pruning->tenant, pruning->before_ms, err);
}

/* In small commits, with other writers' in between. */
static int prune_table(const struct context *context, struct pruning pruning, struct error *err)
{
    int count = 1;
    for (int round = 0; count > 0 && round < MAX_ROUNDS; round++)
        count = context_write(context, prune_some, &pruning, err);
    return MIN(count, 0);
}

static int prune_tenant(const struct context *context, const char *name, struct error *err)
{
    static prune_fn *const tables[] = { run_rows_prune, approval_rows_prune, session_rows_prune };
    struct tenant tenant = tenant_new(name);
    int rc = tenant_row_find(context->store, name, &tenant, err);
    if (rc < 0 && rc != ERR_NOT_FOUND)
        return rc;
    if (tenant.suspended_ms)
        return 0;

    rc = 0;
    uint64_t before_ms = time_before(tenant.keep_runs_ms);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(tables); i++)
        rc = prune_table(context, (struct pruning){ name, before_ms, tables[i] }, err);
    if (rc < 0 || !tenant.keep_audit_ms)
        return rc;

    before_ms = time_before(tenant.keep_audit_ms);
    return prune_table(context, (struct pruning){ name, before_ms, audit_rows_prune }, err);
}

int retention_prune_runs(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf names = { 0 };
    rc = run_rows_list_tenants(context.store, &names, err);
    if (rc < 0)
        return rc;

    int first_failure = 0;
    struct error later;
    for (struct span rest = buf_span(&names); rest.len;) {
        rc = prune_tenant(&context, strings_next(&rest), first_failure ? &later : err);
        if (!first_failure)
            first_failure = rc;
    }
    return first_failure;
}

static int prune_log(const struct context *context, const char *id, uint64_t before_ms,
                     struct error *err)
{
    struct log_name log = network_log_name(id, "");
    int rc = network_log_prune(context->paths->logs_fd, &log, before_ms, err);
    if (rc < 0)
        return rc;

    /* Also if nothing went, since an earlier pass may have found the sandbox busy. */
    return sandbox_measure_again(context, id, err);
}

static int prune_logs_of(const struct context *context, struct tenant *tenant, void *data,
                         struct error *err)
{
    if (!tenant->keep_logs_ms || tenant->suspended_ms)
        return 0;

    auto_buf struct buf ids = { 0 };
    int rc = sandbox_rows_list_ids(context->store, tenant->name, &ids, err);
    if (rc < 0)
        return rc;

    uint64_t before_ms = time_before(tenant->keep_logs_ms);
    int first_failure = 0;
    struct error later;
    for (struct span rest = buf_span(&ids); rest.len;) {
        rc = prune_log(context, strings_next(&rest), before_ms, first_failure ? &later : err);
        if (!first_failure)
            first_failure = rc;
    }
    return first_failure;
}

int retention_prune_logs(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    command_logs_sweep(context.paths);
    context_close(&context);
    return tenants_visit_each(service, prune_logs_of, NULL, err);
}
