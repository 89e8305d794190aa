/*
 * Starting and extending a session. It is stored before its machine is started, so the quotas count
 * every machine, and a new server has nothing to look for.
 */
#include "base/time.h"
#include "sandbox/disk.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/mounts.h"
#include "service/tenants/quotas.h"

#include <inttypes.h>

static uint64_t session_timeout_ms(const struct caller *caller, const struct sandbox_row *row)
{
    if (!caller_has_quotas(caller))
        return row->lifetime_ms;
    return MIN(row->lifetime_ms, caller->tenant.max_lifetime_ms);
}

static int check_quotas(const struct context *context, struct load asked, struct error *err)
{
    const struct caller *caller = context->caller;
    return caller_has_quotas(caller) ? quota_check(context->store, &caller->tenant, asked, err) : 0;
}

/* What a running sandbox writes is charged only at its stop, so its room to write has a limit too.
 */
static int check_room_to_grow(const struct context *context, struct error *err)
{
    if (!caller_has_quotas(context->caller))
        return 0;

    const struct tenant *tenant = &context->caller->tenant;
    uint64_t bytes;
    int rc = mount_rows_sum_room(context->store, tenant->name, DEFAULT_DISK_BYTES, &bytes, err);
    if (rc < 0 || bytes <= tenant->max_snapshot_bytes)
        return rc;
    return fail(err, ERR_OVER_QUOTA,
                "the volumes that running sandboxes write to, and their disks beyond %" PRIu64
                " GiB each, would be larger than the tenant's quota of %" PRIu64 " bytes",
                DEFAULT_DISK_BYTES >> 30, tenant->max_snapshot_bytes);
}

static int store_admission(const struct context *context, struct sandbox *sandbox,
                           const struct buf *new_mounts, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    /* In the transaction that admits a session, so a suspension either sees that or refuses it. */
    rc = tenant_row_check_active(context->store, sandbox->row.tenant, err);
    if (rc < 0)
        return rc;

    if (new_mounts)
        rc = sandbox_row_add(context->store, &sandbox->row, err);
    else
        rc = sandbox_save(context, &sandbox->row, err);
    if (rc == 0 && new_mounts)
        rc = mount_rows_replace(context->store, sandbox->row.id, new_mounts, err);
    if (rc < 0)
        return rc;

    rc = session_row_add(context->store, &sandbox->session, err);
    if (rc == 0)
        rc = mounts_claim(context, &sandbox->row, err);
    if (rc == 0)
        rc = check_room_to_grow(context, err);
    if (rc < 0)
        return rc;

    struct load asked = { .sandboxes = 1, .memory_bytes = 1, .snapshot_bytes = 1 };
    rc = check_quotas(context, asked, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* A change of its size waits for a start that is no wake. */
static void carry_over(const struct session_row *paused, struct session_row *next)
{
    next->vcpus = paused->vcpus;
    next->memory_bytes = paused->memory_bytes;
    COPY_TEXT(next->routes, paused->routes);
}

int session_admit(const struct context *context, struct sandbox *sandbox,
                  const struct buf *new_mounts, struct error *err)
{
    struct sandbox_row *row = &sandbox->row;
    struct session_row *session = &sandbox->session;
    int rc = context_check_host(context, true, err);
    if (rc < 0)
        return rc;

    struct session_row earlier = *session;
    *session = (struct session_row){ .vcpus = row->vcpus,
                                     .memory_bytes = row->memory_bytes,
                                     .timeout_ms = session_timeout_ms(context->caller, row),
                                     .created_ms = wall_ms() };
    bool is_on_same_disk = earlier.created_ms && row->reset_ms <= earlier.stopped_ms;
    if (row->is_paused && is_on_same_disk && !row->needs_restore)
        carry_over(&earlier, session);
    COPY_TEXT(session->tenant, row->tenant);
    COPY_TEXT(session->sandbox, row->id);
    COPY_TEXT(session->sandbox_name, row->name);
    COPY_TEXT(session->snapshot, row->origin);
    rc = object_id_new("ses", session->id, err);
    if (rc < 0)
        return rc;

    mounts_release_from_dead(context, row, new_mounts);
    row->is_active = true;
    rc = store_admission(context, sandbox, new_mounts, err);
    if (rc < 0)
        return rc;

    /* Once more, for a run or a machine that was admitted before this session could be seen. */
    return check_quotas(context, (struct load){ .sandboxes = 1, .memory_bytes = 1 }, err);
}

int sandbox_boot(const struct context *context, struct sandbox *sandbox,
                 const struct locked_file *disk, struct error *err)
{
    const struct sandbox_row *row = &sandbox->row;
    struct boot boot = { sandbox->session.vcpus,
                         sandbox->session.memory_bytes,
                         .format_bytes = disk ? 0 : row->disk_bytes,
                         .vmm = row->vmm,
                         .runs_service = true,
                         .needs_service = !disk };
    boot.shares_image = service_shares_images(context->service, row->tenant);
    COPY_TEXT(boot.tenant, row->tenant);
    int rc = mounts_prepare(context, row, &boot, err);
    if (rc < 0)
        return rc;

    return machine_boot(context->paths, disk, row->image, boot, &sandbox->machine, err);
}

static int store_beginning(const struct context *context, struct sandbox *sandbox,
                           const char *action, const char *detail, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = sandbox_save(context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    rc = session_row_start(context->store, &sandbox->session, err);
    if (rc < 0)
        return rc == ERR_NOT_RUNNING ? ERR_INTERNAL : rc;

    rc = sandbox_audit(context, &sandbox->row, action, detail, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* What is left of its session, and of its files' maximum age. */
static uint64_t time_left_ms(const struct sandbox *sandbox)
{
    const struct sandbox_row *row = &sandbox->row;
    uint64_t end_ms = sandbox->session.started_ms + sandbox->session.timeout_ms;
    if (row->max_age_ms)
        end_ms = MIN(end_ms, row->reset_ms + row->max_age_ms + 1);
    uint64_t now_ms = wall_ms();
    return end_ms > now_ms ? end_ms - now_ms : 1;
}

static int set_clocks(const struct sandbox *sandbox, struct error *err)
{
    struct begin begin = { .lifetime_ms = time_left_ms(sandbox),
                           .idle_ms = sandbox->row.idle_ms,
                           .keeps_running = true,
                           .session = span_of(sandbox->session.id),
                           .pauses = sandbox->row.pauses != 0,
                           .tenant = span_of(sandbox->row.tenant),
                           .holder_pid = (uint32_t)sandbox->row.holder_pid };
    return machine_begin(&sandbox->machine, &begin, err);
}

int session_begin(const struct context *context, struct sandbox *sandbox, const char *action,
                  const char *detail, struct error *err)
{
    struct sandbox_row *row = &sandbox->row;
    ports_confirm(sandbox);
    int rc = ports_publish_all(context, sandbox, err);
    if (rc < 0)
        return as_internal_error(rc);

    /* A tenant cannot reset it, so it need not keep its origin from being deleted. */
    if (row->tenant[0])
        row->origin[0] = '\0';
    pause_report_loss(context, sandbox);
    row->needs_restore = row->is_paused = false;
    row->updated_ms = sandbox->session.started_ms = wall_ms();
    COPY_TEXT(row->session, sandbox->session.id);
    COPY_TEXT(sandbox->session.image_name, row->image_name);
    image_read_folder(context->paths, row->image, sandbox->session.folder);
    rc = store_beginning(context, sandbox, action, detail, err);
    if (rc < 0)
        return rc;

    rc = set_clocks(sandbox, err);
    if (rc < 0)
        return as_internal_error(rc);

    monitor_reap_later(machine_detach(&sandbox->machine));
    label_update(context, row->disk);
    return 0;
}

static int boot_again(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    const struct sandbox_row *row = &sandbox->row;
    auto_document struct document policy = { 0 };
    int rc = policy_load(context, row->id, false, &policy, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf request = { 0 };
    rc = policy_prepare(context, row, &policy, &request, err);
    if (rc < 0)
        return rc;

    struct locked_file disk = NO_LOCKED_FILE;
    rc = disk_lock(context->paths, row->disk, &disk, err);
    if (rc < 0)
        return rc == -ENOENT ? disk_report_bad(context, row, true, err) : rc;

    context->service->metrics.other_starts++;
    rc = sandbox_boot(context, sandbox, &disk, err);
    close_fd(&disk.fd);
    if (rc < 0)
        return rc == ERR_BAD_DISK ? disk_report_bad(context, row, false, err) : rc;
    return as_internal_error(machine_set_policy(&sandbox->machine, &request, err));
}

static int restore_current_snapshot(const struct context *context, struct sandbox *sandbox,
                                    struct error *err)
{
    if (sandbox->row.is_paused)
        COPY_TEXT(sandbox->session.memory_loss, "it was given another current snapshot");

    int rc = disk_reset(context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    /* That snapshot's disk may be larger. */
    return check_room_to_grow(context, err);
}

static int start_session(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    struct sandbox_row *row = &sandbox->row;
    int rc = row->needs_restore ? snapshot_check_restorable(context, row->snapshot, err) : 0;
    if (rc < 0)
        return rc;
    if (row->needs_restore)
        memcpy(row->origin, row->snapshot, sizeof(row->origin));

    rc = session_admit(context, sandbox, NULL, err);
    if (rc == 0 && row->needs_restore)
        rc = restore_current_snapshot(context, sandbox, err);
    if (rc == 0)
        rc = disk_flatten_if_due(context, row, err);
    if (rc < 0)
        return rc;

    rc = boot_again(context, sandbox, err);
    if (rc < 0)
        return rc;
    return session_begin(context, sandbox, "sandbox.resume", NULL, err);
}

static int reset_if_too_old(const struct context *context, struct sandbox_row *row,
                            struct error *err)
{
    if (!row->max_age_ms || wall_ms() < row->reset_ms + row->max_age_ms)
        return 0;

    int rc = disk_reset(context, row, err);
    if (rc < 0)
        return rc;

    char notice[200];
    snprintf(notice, sizeof(notice), "sandbox %s reached its maximum age, and was reset to %s%s",
             row->id, row->origin[0] ? "snapshot " : "its image", row->origin);
    context_notify(context, notice);
    return 0;
}

int sandbox_start(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    int rc = reset_if_too_old(context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    rc = sandbox_find_machine(context, sandbox, err);
    if (rc == 0 && ports_are_missing(context, sandbox))
        ports_publish_missing(context, sandbox, err); /* If that fails, the monitor tries again. */
    if (rc != ERR_NOT_RUNNING)
        return rc;

    const struct sandbox_row *row = &sandbox->row;
    bool needs_clean_up = row->is_active || machine_is_alive(context->paths, row->disk);
    rc = needs_clean_up ? sandbox_clean_up(context, sandbox, err) : 0;
    if (rc < 0)
        return rc;

    /* If this fails, the monitor or the next start ends the session that has been admitted. */
    rc = start_session(context, sandbox, err);
    if (rc < 0)
        machine_end(&sandbox->machine);
    return rc < 0 ? rc : 1;
}

int sandboxes_start(struct service *service, const struct caller *caller, const char *name,
                    struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, BY_NAME(name), out, err);
    if (lock_fd < 0)
        return lock_fd;
    return sandbox_start(&context, out, err);
}

int session_save(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = sandbox_save(context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    rc = session_row_update(context->store, &sandbox->session, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int sandboxes_extend(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                     uint64_t more_ms, struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, ref, out, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = sandbox_find_machine(&context, out, err);
    if (rc < 0)
        return rc;

    out->session.timeout_ms += more_ms;
    if (caller_has_quotas(caller) && out->session.timeout_ms > caller->tenant.max_lifetime_ms)
        return fail(err, ERR_OVER_LIFETIME, "a session's timeout is at most %" PRIu64 " ms in all",
                    caller->tenant.max_lifetime_ms);

    rc = sandbox_row_check_epoch(context.store, &out->row, err);
    if (rc < 0)
        return rc;

    rc = set_clocks(out, err);
    if (rc < 0)
        return as_stopped_if_ended(&out->machine, rc);

    rc = session_save(&context, out, err);
    if (rc < 0)
        return rc;
    return sandbox_audit(&context, &out->row, "sandbox.extend", NULL, err);
}
