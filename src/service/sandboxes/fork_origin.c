/*
 * What a fork starts from. As at Vercel, a tenant's starts from its source's current snapshot, or
 * else from the image. But here a sandbox can have saved files that no snapshot holds, such as
 * after a crash or when its quota was full. Its fork then gets a copy of its disk.
 */
#include "service/sandboxes/internal.h"

/* Its disk was not made for its latest session, so it had files before that. */
static bool had_earlier_files(const struct sandbox *sandbox)
{
    return sandbox->row.reset_ms < sandbox->session.created_ms;
}

static int choose_for_running(const struct context *context, const struct sandbox *parent,
                              struct error *err)
{
    if (!parent->row.snapshot[0])
        return had_earlier_files(parent) ? FORK_FROM_DISK : FORK_FROM_IMAGE;

    int rc = snapshot_check_restorable(context, parent->row.snapshot, err);
    if (rc == ERR_SNAPSHOT_GONE)
        return FORK_FROM_DISK;
    return rc < 0 ? rc : FORK_FROM_SNAPSHOT;
}

static int choose_for_stopped(const struct context *context, const struct sandbox_row *row,
                              struct error *err)
{
    /* Its disk has the files of its last stop, whether or not a snapshot has. */
    if (row->is_persistent && !row->needs_restore)
        return FORK_FROM_DISK;
    if (!row->snapshot[0])
        return FORK_FROM_IMAGE;

    int rc = snapshot_check_restorable(context, row->snapshot, err);
    return rc < 0 ? rc : FORK_FROM_SNAPSHOT;
}

int fork_choose_origin(const struct context *context, struct sandbox *parent, struct error *err)
{
    if (!caller_tenant(context->caller))
        return FORK_FROM_DISK;
    if (sandbox_find_machine(context, parent, err) == 0)
        return choose_for_running(context, parent, err);
    return choose_for_stopped(context, &parent->row, err);
}

int fork_choose_live_origin(const struct context *context, struct sandbox *parent,
                            struct error *err)
{
    if (sandbox_find_machine(context, parent, err) == 0 || sandbox_is_paused(context, &parent->row))
        return FORK_FROM_DISK;
    return fork_choose_origin(context, parent, err);
}
