/*
 * The snapshots that a tenant's sandbox takes of itself when it stops. Nobody asked for one, so it
 * is a spare until somebody uses it: it is not charged for, and takes only room that the tenant's
 * quota has left. Its sandbox keeps its own disk, so dropping a spare loses none of its files.
 */
#include "base/log.h"
#include "service/sandboxes/internal.h"
#include "service/tenants/quotas.h"

/* Whether its session has left files that its current snapshot lacks, and that are whole. */
static bool needs_snapshot(const struct context *context, const struct sandbox_row *row)
{
    if (!row->is_persistent || row->needs_restore || !sandbox_is_created(row))
        return false;

    struct error ignored;
    struct sandbox_row stopped;
    if (sandbox_row_find(context->store, row->id, &stopped, &ignored) < 0 ||
        stopped.has_lost_writes)
        return false;

    struct snapshot_row current;
    return snapshot_row_find(context->store, row->snapshot, &current, &ignored) < 0 ||
           strcmp(current.session, row->session) != 0;
}

static int drop_beyond(const struct context *context, const char *tenant, uint64_t room_bytes,
                       struct error *err)
{
    int count = snapshot_rows_drop_spares(context->store, tenant, room_bytes, err);
    if (count > 0)
        sweep_deleted(context);
    return MIN(count, 0);
}

static int renew(const struct context *context, struct sandbox_row *row, struct error *err)
{
    struct tenant tenant;
    int rc = tenant_row_find(context->store, row->tenant, &tenant, err);
    if (rc < 0 || tenant.suspended_ms)
        return rc;

    uint64_t room_bytes;
    rc = quota_read_room(context->store, &tenant, row->stored_bytes, &room_bytes, err);
    if (rc < 0)
        return rc;
    if (!needs_snapshot(context, row))
        return drop_beyond(context, tenant.name, room_bytes, err);

    /* If none is taken, an older one must not pass for the files of this stop. */
    row->snapshot[0] = '\0';
    bool fits = row->stored_bytes <= room_bytes;
    rc = drop_beyond(context, tenant.name, room_bytes - (fits ? row->stored_bytes : 0), err);
    if (rc < 0 || !fits)
        return rc;
    return snapshot_take_spare(context, row, err);
}

void spare_snapshots_renew(const struct context *context, struct sandbox_row *row)
{
    struct error err;
    if (renew(context, row, &err) == 0)
        return;

    error_format(&err, 0, "no snapshot was taken at its stop: %s", err.message);
    if (context->service->settings.on_notice)
        context_notify(context, err.message);
    else
        log_message("warn", "sandbox", row->id, err.message);
}
