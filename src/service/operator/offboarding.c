#include "service/operator/offboarding.h"

#include "base/time.h"
#include "blobs/command_logs.h"
#include "service/images/jobs.h"
#include "service/operator/each_tenant.h"
#include "service/runs/scheduler.h"
#include "service/sandboxes/sandboxes.h"
#include "service/sandboxes/upkeep.h"
#include "service/tenants/tenants.h"
#include "service/tenants/usage.h"

enum {
    LOOK_EVERY_US = 50000,
    /* A run that a server had accepted just before has a row by then. */
    SETTLE_US = 100000,
    SLACK_MS = 10000
};

typedef int tenant_row_change(struct cordon_store *store, const char *name, struct error *err);

/* It is in the audit log if it has changed anything. */
static int change_state(const struct context *context, const char *name, tenant_row_change *change,
                        const char *action, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = change(context->store, name, err);
    if (rc <= 0)
        return rc;

    rc = context_audit(context, name, action, name, NULL, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* Returns how many have failed. */
static int stop_sandboxes(const struct context *context, const char *name, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = sandbox_rows_list_active(context->store, name, &rows, err);
    if (rc < 0)
        return rc;

    int failed_count = 0;
    buf_each(&rows, const struct sandbox_row, row) {
        auto_sandbox struct sandbox sandbox = NO_SANDBOX;
        rc = sandboxes_stop(context->service, context->caller, BY_NAME(row->id), &sandbox, err);
        if (rc == 0 || rc == ERR_NOT_FOUND)
            continue;
        error_format(err, 0, "sandbox %s: %s", row->id, err->message);
        context_notify(context, err->message);
        failed_count += rc != ERR_FILES_LOST;
    }
    return failed_count;
}

struct driven_runs {
    const struct service *service;
    size_t count;
};

static bool count_if_driven(const struct run_row *run, void *data)
{
    struct driven_runs *driven = data;
    if (run->state == RUN_STATE_RUNNING && scheduler_is_alive(driven->service, run->owner))
        driven->count++;
    return true;
}

static int await_runs(const struct context *context, const struct tenant *tenant, struct error *err)
{
    uint64_t deadline_us = monotonic_us() + (tenant->max_run_ms + SLACK_MS) * 1000;
    usleep(SETTLE_US);
    for (bool is_first = true;; is_first = false) {
        struct driven_runs driven = { context->service };
        int rc = run_rows_list_due(context->store, tenant->name, count_if_driven, &driven, err);
        if (rc < 0 || !driven.count)
            return rc;
        if (monotonic_us() > deadline_us)
            return fail(err, ERR_TIMED_OUT, "%s is suspended, but the server has not held its runs",
                        tenant->name);
        if (is_first)
            context_notify(context, "waiting for the calls that are under way");
        usleep(LOOK_EVERY_US);
    }
}

int tenants_suspend(struct service *service, const struct caller *caller, const char *name,
                    struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct tenant tenant;
    rc = tenant_find_present(context.store, name, &tenant, err);
    if (rc < 0)
        return rc;

    rc = change_state(&context, name, tenant_row_suspend, "tenant.suspend", err);
    if (rc < 0)
        return rc;

    int failed_count = stop_sandboxes(&context, name, err);
    if (failed_count < 0)
        return failed_count;

    rc = await_runs(&context, &tenant, err);
    return rc < 0 ? rc : failed_count;
}

int tenants_resume(struct service *service, const struct caller *caller, const char *name,
                   struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    rc = tenant_find_present(context.store, name, &(struct tenant){ 0 }, err);
    if (rc < 0)
        return rc;
    return change_state(&context, name, tenant_row_resume, "tenant.resume", err);
}

static int remove_sandboxes(const struct context *context, const char *name, struct error *err)
{
    auto_buf struct buf ids = { 0 };
    int rc = sandbox_rows_list_ids(context->store, name, &ids, err);
    for (struct span rest = buf_span(&ids); rc == 0 && rest.len;) {
        const char *id = strings_next(&rest);
        rc = sandboxes_remove(context->service, context->caller, id, (struct removal_spec){ 0 },
                              err);
        if (rc == ERR_NOT_FOUND)
            rc = sandbox_discard_unfinished(context, id, err);
    }
    return rc;
}

static int erase_some(struct cordon_store *store, void *name, struct error *err)
{
    return tenant_rows_erase(store, name, err);
}

static int erase(const struct context *context, struct tenant *tenant, struct error *err)
{
    int rc = remove_sandboxes(context, tenant->name, err);
    if (rc < 0)
        return rc;

    command_logs_remove(context->paths, tenant->name, NULL);

    /* Before its sessions go. */
    rc = usage_meter_sessions(context, tenant->name, err);
    if (rc < 0)
        return rc;

    bool has_erased = false;
    while ((rc = context_write(context, erase_some, tenant->name, err)) > 0)
        has_erased = true;
    if (rc < 0)
        return rc;

    if (has_erased)
        sweep_deleted(context);
    tenant_images_remove_files(context, tenant->name);
    return 0;
}

int tenants_remove(struct service *service, const struct caller *caller, const char *name,
                   struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    rc = change_state(&context, name, tenant_row_mark_removed, "tenant.remove", err);
    if (rc < 0)
        return rc;

    struct tenant tenant;
    rc = tenant_row_find(context.store, name, &tenant, err);
    if (rc < 0)
        return rc;
    if (!tenant.removed_ms)
        return fail(err, ERR_FORBIDDEN,
                    "this deletes all of its data, so first run: cordon tenant suspend %s", name);

    rc = erase(&context, &tenant, err);
    if (rc < 0)
        return rc;

    if (!store_empty_log(context.store))
        context_notify(&context, "the store's log is in use, and is overwritten only later");
    return 0;
}

static int finish_offboarding(const struct context *context, struct tenant *tenant, void *data,
                              struct error *err)
{
    if (tenant->removed_ms)
        return erase(context, tenant, err);
    if (tenant->suspended_ms && stop_sandboxes(context, tenant->name, err))
        return ERR_INTERNAL;
    return 0;
}

int tenants_finish_offboarding(struct service *service, struct error *err)
{
    return tenants_visit_each(service, finish_offboarding, NULL, err);
}
