/*
 * Stopping, removing and resetting. A session is ended only once its machine has gone, so the
 * quotas count every machine, whatever crashes.
 */
#include "base/time.h"
#include "blobs/command_logs.h"
#include "blobs/locks.h"
#include "blobs/memory_images.h"
#include "sandbox/disk.h"
#include "sandbox/network_log.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/mounts.h"

int sandbox_stop_machine(const struct context *context, const struct sandbox_row *row,
                         struct error *err)
{
    int rc = sandbox_row_check_epoch(context->store, row, err);
    if (rc < 0)
        return rc;

    struct error ignored;
    rc = machine_stop(context->paths, row->disk, err);
    if (rc == 0)
        session_row_note_clean_stop(context->store, row, &ignored);
    if (rc != ERR_NOT_RUNNING)
        return rc;

    struct sandbox_row ended;
    rc = sandbox_row_find_by_disk(context->store, row->disk, &ended, err);
    if (rc == 0 && ended.has_lost_writes)
        return fail(err, ERR_FILES_LOST, "the sandbox had already ended: %s", ended.stop_reason);
    return rc;
}

/* It waits for a supervisor that is ending, whose stop is recorded before it lets the disk go. */
static int measure_disk(const struct context *context, struct sandbox_row *row, struct error *err)
{
    struct locked_file disk = NO_LOCKED_FILE;
    int rc = disk_lock(context->paths, row->disk, &disk, err);
    row->stored_bytes = rc == 0 ? disk_measure(context, row->disk) : 0;
    row->stored_bytes += memory_image_stored_bytes(context->paths, row->disk);
    close_fd(&disk.fd);

    /* Or the logs of a tenant's stopped sandboxes could fill the host's disk. */
    struct log_name log = network_log_name(row->id, "");
    if (row->tenant[0])
        row->stored_bytes += network_log_measure(context->paths->logs_fd, &log);
    return rc == -ENOENT ? 0 : rc;
}

int sandbox_measure_again(const struct context *context, const char *id, struct error *err)
{
    auto_close int lock_fd = lock_name_try(context->paths->home_fd, id, err);
    if (lock_fd < 0)
        return lock_fd == ERR_BUSY ? 0 : lock_fd;

    struct sandbox_row row;
    int rc = sandbox_row_find(context->store, id, &row, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    bool is_charged = !row.is_active && row.stored_bytes;
    if (!is_charged)
        return 0;

    uint64_t earlier_bytes = row.stored_bytes;
    rc = measure_disk(context, &row, err);
    if (rc < 0 || row.stored_bytes == earlier_bytes)
        return rc;
    return sandbox_save(context, &row, err);
}

static int discard_files(const struct context *context, struct sandbox_row *row, struct error *err)
{
    row->origin[0] = '\0';
    row->needs_restore = true;
    int rc = disk_reset(context, row, err);
    if (rc < 0)
        return rc;
    return measure_disk(context, row, err);
}

static int stop_was_forced(const struct context *context, const struct sandbox_row *row,
                           struct error *err)
{
    if (sandbox_was_stopped_by_upgrade(row))
        return true;

    int rc = tenant_row_check_active(context->store, row->tenant, err);
    return rc == ERR_SUSPENDED ? true : rc;
}

static int restart_has_failed(const struct context *context, const struct sandbox_row *row,
                              struct error *err)
{
    bool has_files = sandbox_is_created(row) && !row->needs_restore;
    return has_files ? session_rows_last_is_unstarted(context->store, row->id, err) : false;
}

int sandbox_is_spared(const struct context *context, const struct sandbox_row *row,
                      struct error *err)
{
    int was_forced = stop_was_forced(context, row, err);
    if (was_forced)
        return was_forced;
    return restart_has_failed(context, row, err);
}

static int discard_unless_spared(const struct context *context, struct sandbox_row *row,
                                 bool was_charged, struct error *err)
{
    int is_spared = sandbox_is_spared(context, row, err);
    if (is_spared < 0)
        return is_spared;
    if (!is_spared)
        return discard_files(context, row, err);

    int has_failed = restart_has_failed(context, row, err);
    if (has_failed < 0)
        return has_failed;

    /* What a forced stop keeps is free. A start that fails is no way out of a charge. */
    bool stays_charged = has_failed && was_charged;
    if (!stays_charged)
        row->stored_bytes = 0;
    return 0;
}

/* For one that has stopped and not paused, and whose files are whole and are kept. */
static void compact_disk(const struct context *context, struct sandbox_row *row)
{
    struct error ignored;
    struct sandbox_row stopped;
    if (row->is_persistent && sandbox_row_find(context->store, row->id, &stopped, &ignored) == 0 &&
        !stopped.has_lost_writes && disk_flatten_if_due(context, row, &ignored) == 0)
        measure_disk(context, row, &ignored);
}

static int keep_or_discard_files(const struct context *context, struct sandbox_row *row,
                                 bool was_charged, struct error *err)
{
    compact_disk(context, row);
    if (row->tenant[0])
        spare_snapshots_renew(context, row);
    return row->is_persistent ? 0 : discard_unless_spared(context, row, was_charged, err);
}

int sandbox_clean_up(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    struct sandbox_row *row = &sandbox->row;
    struct error ignored;
    machine_end(&sandbox->machine);
    int rc = sandbox_row_check_epoch(context->store, row, err);
    if (rc < 0)
        return rc;

    /* One that lost its last writes has stopped all the same, and its session says so. */
    sandbox_stop_machine(context, row, &ignored);
    bool was_charged = row->stored_bytes;
    rc = measure_disk(context, row, err);
    if (rc < 0)
        return rc;

    rc = session_rows_close(context->store, row, err);
    mounts_measure(context, row);
    if (rc == 0)
        rc = pause_settle(context, row, err);
    if (rc == 0 && row->is_paused)
        rc = measure_disk(context, row, err);
    if (rc < 0)
        return rc;

    if (!row->is_persistent && disk_is_labelled_persistent(context, row))
        row->is_persistent = true;
    if (row->tenant[0] && row->is_active) {
        struct command_log_name log = { row->tenant, row->id, row->session };
        command_log_keep(context->paths, row->disk, log);
    }
    if (row->is_active && !row->is_paused)
        rc = keep_or_discard_files(context, row, was_charged, err);
    if (rc < 0)
        return rc;

    row->is_active = false;
    rc = sandbox_save(context, row, err);
    if (rc < 0)
        return rc;
    return sandbox_load(context, row->id, sandbox, err);
}

/* For the operator, who hears of it in the machine's own words. */
static int stop_by_name(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    int rc = sandbox_stop_machine(context, &sandbox->row, err);
    /* Its next start makes up for a failure here, as on a full disk. */
    struct error ignored;
    if (sandbox->row.is_active && (rc == 0 || rc == ERR_FILES_LOST))
        sandbox_clean_up(context, sandbox, &ignored);
    return rc;
}

static int stop_session(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    const struct session_row *session = &sandbox->session;
    bool is_latest = strcmp(sandbox->row.session, session->id) == 0;
    int rc = is_latest && sandbox->row.is_active ? sandbox_clean_up(context, sandbox, err) : 0;
    if (rc < 0)
        return rc;

    /* Also if it had crashed by now, or the answer would depend on who noticed first. */
    if (session->has_lost_writes && sandbox->row.is_persistent)
        return fail(err, ERR_FILES_LOST,
                    "the session has stopped without saving all of its files: %s",
                    session->stop_reason);
    return 0;
}

static int stop_paused(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    int rc = sandbox_audit(context, &sandbox->row, "sandbox.stop", NULL, err);
    if (rc < 0)
        return rc;

    return pause_give_up(context, sandbox, err);
}

int sandboxes_stop(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                   struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, ref, out, err);
    if (lock_fd < 0)
        return lock_fd;

    if (session_is_running(&out->session))
        rc = sandbox_audit(&context, &out->row, "sandbox.stop", NULL, err);
    if (rc < 0)
        return rc;

    rc = ref.name ? stop_by_name(&context, out, err) : stop_session(&context, out, err);
    /* Afterwards, since it may have paused by itself just now. */
    bool is_latest = strcmp(out->row.session, out->session.id) == 0;
    if (is_latest && sandbox_is_paused(&context, &out->row))
        return stop_paused(&context, out, err);
    if (rc < 0 || !sandbox_is_scratch(&out->row))
        return rc;

    rc = scratch_discard_unless_spared(&context, &out->row, err);
    return MIN(rc, 0);
}

int sandbox_abandon_machine(const struct context *context, const struct sandbox_row *row,
                            struct error *err)
{
    int rc = sandbox_row_check_epoch(context->store, row, err);
    if (rc < 0 || !row->disk[0])
        return rc;
    return machine_abandon(context->paths, row->disk, err);
}

int sandbox_remove(const struct context *context, const struct sandbox_row *row,
                   bool keeps_snapshots, struct error *err)
{
    int rc = sandbox_abandon_machine(context, row, err);
    if (rc < 0)
        return rc;

    return sandbox_remove_stopped(context, row, keeps_snapshots, err);
}

int sandbox_remove_stopped(const struct context *context, const struct sandbox_row *row,
                           bool keeps_snapshots, struct error *err)
{
    mounts_measure(context, row);
    int rc = sandbox_row_remove(context->store, row, keeps_snapshots, err);
    if (rc < 0 || !row->disk[0])
        return rc;

    struct log_name log = network_log_name(row->id, "");
    network_log_remove(context->paths->logs_fd, &log);
    command_log_remove_new(context->paths, row->disk);
    return 0;
}

static int show_stopped(const struct context *context, struct sandbox *sandbox,
                        struct removal_spec spec, struct error *err)
{
    int rc = sandbox_abandon_machine(context, &sandbox->row, err);
    if (rc < 0)
        return rc;

    /* For the record of its stop. A disk that cannot be opened must not keep it from going. */
    struct error ignored;
    measure_disk(context, &sandbox->row, &ignored);
    rc = sandbox_load(context, sandbox->row.id, sandbox, err);
    if (rc < 0)
        return rc;

    sandbox->session.stopped_ms = sandbox->session.stopped_ms ?: wall_ms();
    spec.on_stopped(spec.data, sandbox);
    return 0;
}

int sandboxes_remove(struct service *service, const struct caller *caller, const char *name,
                     struct removal_spec spec, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    auto_close int lock_fd = sandbox_lock(&context, BY_NAME(name), &sandbox, err);
    if (lock_fd < 0)
        return lock_fd;

    struct sandbox_row row = sandbox.row;
    rc = spec.on_stopped ? show_stopped(&context, &sandbox, spec, err) : 0;
    if (rc < 0)
        return rc;

    rc = sandbox_remove(&context, &row, spec.keeps_snapshots, err);
    if (rc < 0)
        return rc;

    if (row.tenant[0])
        command_logs_remove(context.paths, row.tenant, row.id);
    rc = sandbox_audit(&context, &row, "sandbox.delete", NULL, err);
    sweep(&context);
    return rc;
}

static int choose_origin(const struct context *context, const char *snapshot_id,
                         const char *image_name, struct sandbox_row *row, struct error *err)
{
    struct snapshot_row snapshot = { 0 };
    if (snapshot_id && image_name)
        return fail(err, ERR_INVALID, "a snapshot has its own image");

    int rc = snapshot_id ? snapshot_find_origin(context, snapshot_id, row, &snapshot, err) : 0;
    COPY_TEXT(row->origin, snapshot.id);
    if (rc < 0 || !image_name)
        return rc;

    struct image image;
    rc = image_ensure(context, image_name, &image, err);
    if (rc < 0)
        return rc;
    COPY_TEXT(row->image, image.digest);
    COPY_TEXT(row->image_name, image.name);
    return 0;
}

int sandboxes_reset(struct service *service, const struct caller *caller, const char *name,
                    const char *snapshot, const char *image, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    auto_close int lock_fd = sandbox_lock(&context, BY_NAME(name), &sandbox, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = choose_origin(&context, snapshot, image, &sandbox.row, err);
    if (rc < 0)
        return rc;

    rc = disk_reset(&context, &sandbox.row, err);
    if (rc < 0)
        return rc;
    return sandbox_audit(&context, &sandbox.row, "sandbox.reset", snapshot ?: image, err);
}
