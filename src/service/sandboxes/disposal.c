/* Removes the sandboxes that were made for one session, once that has ended. */
#include "blobs/locks.h"
#include "service/sandboxes/internal.h"

static int dispose(const struct context *context, const struct sandbox_row *row, struct error *err)
{
    auto_close int lock_fd = lock_name_try(context->paths->home_fd, row->id, err);
    if (lock_fd < 0)
        return lock_fd == ERR_BUSY ? 0 : lock_fd;

    /* If it has been started or changed since it was listed, its epoch has moved on. */
    int rc = sandbox_remove(context, row, true, err);
    return rc == ERR_STALE_EPOCH ? 0 : rc;
}

int sandboxes_dispose_of_stopped(const struct context *context, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = sandbox_rows_list_disposable(context->store, &rows, err);
    if (rc < 0 || !rows.len)
        return rc;

    struct error later;
    buf_each(&rows, const struct sandbox_row, row) {
        int result = dispose(context, row, rc < 0 ? &later : err);
        if (rc == 0)
            rc = result;
    }
    sweep_deleted(context);
    return rc;
}
