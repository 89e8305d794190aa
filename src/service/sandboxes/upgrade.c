/*
 * Sandboxes that release 0.1.0 started. Their supervisors open the store themselves, and refuse
 * this version of it. So they can neither hold a request for approval nor record their end. Once
 * their files have been replaced, they cannot start a gateway either.
 *
 * An adopter can record the end for one. A sandbox that needs either of the other two is stopped.
 */
#include "base/folder.h"
#include "base/log.h"
#include "blobs/locks.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/machines.h"
#include "service/tenants/tenants.h"

#define STOP_REASON "Cordon was upgraded, and the supervisor of the earlier version "

bool sandbox_was_stopped_by_upgrade(const struct sandbox_row *row)
{
    return span_starts(span_of(row->stop_reason), STOP_REASON);
}

static bool has_approval_rule(const struct policy *policy)
{
    for (; policy; policy = policy->ceiling)
        buf_each(&policy->entries, const struct entry, entry)
            buf_each(&entry->rules, const struct rule, rule)
                if (rule->needs_approval)
                    return true;
    return false;
}

static int parse_policy(const struct context *context, const struct sandbox_row *row,
                        struct policy **out, struct error *err)
{
    auto_document struct document own = { 0 };
    int rc = policy_load(context, row->id, false, &own, err);
    if (rc < 0)
        return rc;

    auto_document struct document ceiling = { 0 };
    rc = row->tenant[0] ? tenant_load_ceiling(context->store, row->tenant, &ceiling, err) : 0;
    if (rc < 0)
        return rc;
    return policy_parse_under(document_text(&own), buf_span(&ceiling.text), out, err);
}

/* Why it must stop, to follow STOP_REASON, or NULL. */
static const char *find_obstacle(const struct context *context, const struct sandbox_row *row,
                                 bool is_adopted)
{
    auto_policy struct policy *policy = NULL;
    struct error ignored;
    if (parse_policy(context, row, &policy, &ignored) < 0)
        return "had a policy that could not be checked";
    /* Such a machine starts its gateway at the first need, which an adopted one has behind it. */
    if (policy_allows_nothing(policy))
        return is_adopted ? NULL : "could no longer start a gateway";
    return has_approval_rule(policy) ? "could no longer ask for approvals" : NULL;
}

static void report(const struct context *context, const struct sandbox_row *row, const char *level,
                   const char *text)
{
    struct error notice;
    error_format(&notice, 0, "sandbox %s %s", row->id, text);
    if (context->service->settings.on_notice)
        context_notify(context, notice.message);
    else
        log_message(level, "upgrade", row->id, notice.message);
}

static int adopt(const struct context *context, struct sandbox *sandbox, int adopter_lock_fd,
                 struct error *err)
{
    /* So that its next start first cleans up, and with that waits for the adopter's record. */
    sandbox->row.is_active = true;
    int rc = sandbox_save(context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    pid_t adopter = machine_adopt(context->paths, &sandbox->machine, sandbox->row.session,
                                  adopter_lock_fd, err);
    if (adopter < 0)
        return adopter;

    monitor_reap_later(adopter);
    report(context, &sandbox->row, "info", "was started by an earlier Cordon, and keeps running");
    return 0;
}

static int store_reason(const struct context *context, const struct sandbox_row *row,
                        const char *obstacle, bool has_lost_writes, struct error *err)
{
    struct error reason;
    error_format(&reason, 0, STOP_REASON "%s%s", obstacle, has_lost_writes ? LOST_WRITES_NOTE : "");
    return session_row_set_stop_reason(context->store, row, reason.message, has_lost_writes, err);
}

static int stop(const struct context *context, struct sandbox *sandbox, const char *obstacle,
                bool is_adopted, struct error *err)
{
    /* First, for its check of the epoch, and so that its files are kept if this process dies. */
    const struct sandbox_row *row = &sandbox->row;
    int rc = store_reason(context, row, obstacle, true, err);
    if (rc < 0)
        return rc;

    struct stop_report end = { row->disk, span_of(row->session), span_of(STOP_REASON) };
    machine_usage(&sandbox->machine, &end.usage, err);
    rc = machine_stop(context->paths, row->disk, err);
    if (rc < 0 && rc != ERR_FILES_LOST && rc != ERR_NOT_RUNNING)
        return rc;

    end.has_lost_writes = rc < 0;
    rc = is_adopted ? 0 : machines_record_end(context->service, &end, err);
    if (rc < 0)
        return rc;

    rc = store_reason(context, row, obstacle, end.has_lost_writes, err);
    if (rc < 0)
        return rc;

    rc = sandbox_load(context, row->id, sandbox, err);
    if (rc < 0)
        return rc;

    struct error notice;
    error_format(&notice, 0, "was stopped, and has its files: %s", row->stop_reason);
    report(context, row, "warn", notice.message);
    rc = sandbox_clean_up(context, sandbox, err);
    if (rc < 0)
        return rc;
    return sandbox_audit(context, row, "sandbox.stop", "for an upgrade", err);
}

static int adopt_or_stop(const struct context *context, const char *id, struct error *err)
{
    auto_close int lock_fd = lock_name_try(context->paths->home_fd, id, err);
    if (lock_fd < 0)
        return lock_fd;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = sandbox_load(context, id, &sandbox, err);
    if (rc < 0)
        return rc;

    auto_close int adopter_lock_fd = machine_lock_adopter(context->paths, sandbox.row.disk, err);
    bool is_adopted = adopter_lock_fd == ERR_BUSY;
    if (adopter_lock_fd < 0 && !is_adopted)
        return adopter_lock_fd;

    const char *obstacle = find_obstacle(context, &sandbox.row, is_adopted);
    if (is_adopted && !obstacle)
        return 0;

    rc = machine_find(context->paths, sandbox.row.disk, &sandbox.machine, err);
    if (rc < 0 || sandbox.machine.version >= FIRST_PROTOCOL_WITH_SERVICE)
        return rc;
    if (!obstacle)
        return adopt(context, &sandbox, adopter_lock_fd, err);

    /* A stop waits for that lock. */
    close_fd(&adopter_lock_fd);
    return stop(context, &sandbox, obstacle, is_adopted, err);
}

static void take_over(const struct context *context, const struct sandbox_row *row)
{
    struct error err;
    int rc = adopt_or_stop(context, row->id, &err);
    if (rc >= 0 || rc == ERR_BUSY || rc == ERR_NOT_RUNNING || rc == ERR_NOT_FOUND)
        return;
    error_format(&err, 0, "was started by an earlier Cordon, and was not taken over: %s",
                 err.message);
    report(context, row, "error", err.message);
}

void upgrade_take_over(const struct context *context)
{
    auto_listing DIR *listing = folder_list(context->paths->run_fd, ".");
    for (const char *disk; (disk = folder_next(listing));) {
        struct sandbox_row row;
        struct error ignored;
        /* A temporary machine has no row, and so no end to record. It ends with its starter. */
        if (machine_may_lack_service(context->paths, disk) &&
            sandbox_row_find_by_disk(context->store, disk, &row, &ignored) == 0 &&
            sandbox_is_created(&row))
            take_over(context, &row);
    }
}

int machines_check_store(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;
    return store_check_version(context.store, err);
}
