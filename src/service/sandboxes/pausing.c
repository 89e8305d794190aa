/*
 * A paused sandbox has stopped, and its disk has a memory image. Its row says so for as long as its
 * owner expects that, so that the next start can tell them if the image has gone.
 */
#include "blobs/bases.h"
#include "blobs/memory_images.h"
#include "service/sandboxes/internal.h"
#include "service/sandboxes/mounts.h"
#include "service/tenants/quotas.h"

#include <fcntl.h>
#include <stdio.h>

#define OVER_QUOTA_REASON "its memory did not fit the tenant's quota"

/* What the quota has left, beside the disk that will then count against it. */
static int measure_room(const struct context *context, const struct sandbox_row *row,
                        uint64_t *room_bytes, struct error *err)
{
    *room_bytes = UINT64_MAX;
    if (!row->tenant[0])
        return 0;

    struct tenant tenant;
    int rc = tenant_row_find(context->store, row->tenant, &tenant, err);
    if (rc < 0)
        return rc;

    uint64_t disk_bytes = disk_measure(context, row->disk);
    return quota_read_room(context->store, &tenant, disk_bytes, room_bytes, err);
}

int pause_settle(const struct context *context, struct sandbox_row *row, struct error *err)
{
    if (!memory_image_exists(context->paths, row->disk))
        return 0;

    row->is_paused = true;
    uint64_t room_bytes;
    int rc = row->is_active ? measure_room(context, row, &room_bytes, err) : 0;
    if (rc < 0 || !row->is_active ||
        memory_image_stored_bytes(context->paths, row->disk) <= room_bytes)
        return rc;

    /* Or the tenant could start nothing, not even this sandbox. */
    rc = session_row_set_stop_reason(context->store, row, OVER_QUOTA_REASON, false, err);
    if (rc < 0)
        return rc;

    return memory_image_remove(context->paths, row->disk, err);
}

void pause_report_loss(const struct context *context, struct sandbox *sandbox)
{
    const struct machine *machine = &sandbox->machine;
    const char *cause = machine->memory_loss;
    if (machine->boot_kind == BOOTED_FROM_MEMORY || (!cause[0] && !sandbox->row.is_paused))
        return;

    if (!cause[0] && strcmp(sandbox->row.stop_reason, OVER_QUOTA_REASON) == 0)
        cause = OVER_QUOTA_REASON;
    COPY_TEXT(sandbox->session.memory_loss, cause[0] ? cause : "its saved memory has gone");

    struct error notice;
    error_format(&notice, 0, "sandbox %s has its files, but has lost its processes and memory: %s",
                 sandbox->row.name, sandbox->session.memory_loss);
    context_notify(context, notice.message);
}

int pause_give_up(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    struct sandbox_row *row = &sandbox->row;
    int rc = memory_image_remove(context->paths, row->disk, err);
    if (rc == 0)
        rc = session_row_set_stop_reason(context->store, row, "it was stopped", false, err);
    if (rc < 0)
        return rc;

    /* So that the clean-up does all that it does after any stop. */
    row->is_paused = false;
    row->is_active = true;
    return sandbox_clean_up(context, sandbox, err);
}

static int pause_running(const struct context *context, struct sandbox *sandbox, struct error *err)
{
    mounts_measure(context, &sandbox->row);
    uint64_t room_bytes;
    int rc = measure_room(context, &sandbox->row, &room_bytes, err);
    if (rc == 0)
        rc = sandbox_row_check_epoch(context->store, &sandbox->row, err);
    if (rc == 0)
        rc = sandbox_audit(context, &sandbox->row, "sandbox.pause", NULL, err);
    if (rc < 0)
        return rc;

    rc = machine_pause(&sandbox->machine, room_bytes, err);
    if (rc == 0 || machine_has_ended(&sandbox->machine, rc))
        return rc == 0 ? 0 : ERR_NOT_RUNNING;

    return fail(err, rc, "the sandbox was not paused, and is still running: %s",
                rc == ERR_OVER_QUOTA ? "its memory does not fit the tenant's quota" : err->message);
}

int sandboxes_pause(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                    struct sandbox *out, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    auto_close int lock_fd = sandbox_lock(&context, ref, out, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = sandbox_find_machine(&context, out, err);
    if (rc == 0)
        rc = pause_running(&context, out, err);
    if (rc < 0 && rc != ERR_NOT_RUNNING)
        return rc;

    /* It may have paused by itself, before or meanwhile. */
    struct error cause = *err;
    bool is_latest = strcmp(out->row.session, out->session.id) == 0;
    rc = is_latest && out->row.is_active ? sandbox_clean_up(&context, out, err) : 0;
    if (rc < 0)
        return rc;
    if (!is_latest || !out->row.is_paused)
        return fail(err, ERR_NOT_RUNNING, "%s", cause.message);
    /* What the guest wrote out for the pause has taken the last of the room. */
    if (strcmp(out->row.stop_reason, OVER_QUOTA_REASON) == 0)
        return fail(err, ERR_OVER_QUOTA, "the sandbox has kept only its files: " OVER_QUOTA_REASON);
    return 0;
}

/* Nobody is asking, so a tenant's wakes as for one of its agents: within its quotas. */
static int caller_for_port(const struct context *context, const struct sandbox_row *row,
                           struct caller *out, struct error *err)
{
    *out =
        (struct caller){ row->tenant[0] ? ROLE_AGENT : ROLE_OPERATOR, .actor = "a published port" };
    return row->tenant[0] ? tenant_row_find(context->store, row->tenant, &out->tenant, err) : 0;
}

int sandbox_wake_for_port(const struct context *own, struct sandbox *sandbox, struct error *err)
{
    struct caller caller;
    int rc = caller_for_port(own, &sandbox->row, &caller, err);
    if (rc < 0)
        return rc;

    struct context context = *own;
    context.caller = &caller;
    auto_close int lock_fd = context_lock(&context, sandbox->row.id, err);
    rc = lock_fd < 0 ? lock_fd : sandbox_load(&context, sandbox->row.id, sandbox, err);
    if (rc < 0)
        return rc;

    return sandbox_wake_if_paused(&context, sandbox, err);
}

int sandbox_wake_if_paused(const struct context *context, struct sandbox *sandbox,
                           struct error *err)
{
    int rc = sandbox_find_machine(context, sandbox, err);
    if (rc != ERR_NOT_RUNNING || !sandbox_is_paused(context, &sandbox->row))
        return rc;

    rc = sandbox_start(context, sandbox, err);
    return MIN(rc, 0);
}

bool sandbox_is_paused(const struct context *context, const struct sandbox_row *row)
{
    return row->is_paused || (row->disk[0] && memory_image_exists(context->paths, row->disk));
}
