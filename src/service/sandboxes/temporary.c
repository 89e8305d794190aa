/*
 * A temporary sandbox belongs to one process, its holder. Its machine ends with that, and whoever
 * then finds the holder's lock free removes the rest.
 */
#include "blobs/locks.h"
#include "service/sandboxes/internal.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

static int try_holders_lock(const struct context *context, uint64_t pid, struct error *err)
{
    /* No sandbox's name has a space. */
    char name[NAME_SIZE];
    snprintf(name, sizeof(name), "holder %" PRIu64, pid);
    return lock_name_try(context->paths->home_fd, name, err);
}

int temporary_hold(const struct context *context, struct sandbox_row *row, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int held_fd = -1;
    int rc = caller_check(context->caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    row->holder_pid = (uint64_t)getpid();
    pthread_mutex_lock(&lock);
    if (held_fd < 0)
        held_fd = try_holders_lock(context, row->holder_pid, err);
    rc = MIN(held_fd, 0);
    pthread_mutex_unlock(&lock);
    return rc == ERR_BUSY ? ERR_TRY_AGAIN : rc;
}

bool temporary_is_abandoned(const struct context *context, const struct sandbox_row *row)
{
    struct error ignored;
    auto_close int fd = row->holder_pid ? try_holders_lock(context, row->holder_pid, &ignored) : -1;
    return fd >= 0;
}

void temporary_sweep(const struct context *context)
{
    auto_buf struct buf rows = { 0 };
    struct error ignored;
    sandbox_rows_list_temporary(context->store, &rows, &ignored);
    buf_each(&rows, const struct sandbox_row, row) {
        if (!temporary_is_abandoned(context, row))
            continue;
        auto_close int lock_fd = lock_name_try(context->paths->home_fd, row->id, &ignored);
        if (lock_fd >= 0)
            sandbox_remove(context, row, true, &ignored);
    }
}
