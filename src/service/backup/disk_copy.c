/*
 * The copy stays on the state folder's file system, where it may be a reflink, and is not synced.
 * So a guest is frozen only that long, however slowly the backup itself is written.
 */
#include "service/backup/disk_copy.h"

#include "blobs/locks.h"
#include "sandbox/machine.h"
#include "sandbox/vmm/host.h"
#include "service/backup/staging.h"
#include "store/volumes.h"

#include <sys/file.h>

enum {
    /* The second is for a machine that ends during the first. */
    MAX_TRIES = 2
};

static int copy_bytes(const struct captured_file *disk, int to_fd, struct error *err)
{
    int rc = staging_copy((struct disk_files){ disk->fd, disk->base_fd }, to_fd, err);
    if (rc < 0 && !disk->named.sandbox[0])
        return fail(err, rc, "volume %s: %s", disk->named.name, err->message);
    if (rc < 0)
        return fail(err, rc, "the disk of sandbox %s: %s", disk->named.sandbox, err->message);
    return 0;
}

static int copy_stopped(const struct context *context, const struct captured_file *disk, int to_fd,
                        enum disk_state *state, struct error *err)
{
    /* A volume's readers have the same lock. */
    if (lock_until(disk->fd, LOCK_SH, host_deadline_us(2)) < 0)
        return ERR_TRY_AGAIN;
    int rc = copy_bytes(disk, to_fd, err);
    flock(disk->fd, LOCK_UN);
    if (rc < 0)
        return rc;

    /* A sandbox that has been removed or reset since was first stopped. */
    struct sandbox_row row;
    rc = sandbox_row_find_by_disk(context->store, disk->named.name, &row, err);
    *state = rc == 0 && row.has_lost_writes ? DISK_CRASHED : DISK_WHOLE;
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

/* ERR_TRY_AGAIN if the disk could not be kept still. */
static int copy_still(const struct context *context, const struct captured_file *disk,
                      const char *machine_id, int to_fd, enum disk_state *state, struct error *err)
{
    auto_machine struct machine machine = NO_MACHINE;
    int rc = machine_find(context->paths, machine_id, &machine, err);
    if (rc == ERR_NOT_RUNNING)
        return copy_stopped(context, disk, to_fd, state, err);
    if (rc == ERR_VERSION)
        return rc;
    if (rc < 0)
        return ERR_TRY_AGAIN;

    auto_close int freeze_fd = machine_freeze(&machine, err);
    *state = freeze_fd < 0 ? DISK_CRASHED : DISK_WHOLE;
    if (freeze_fd < 0)
        freeze_fd = machine_halt(&machine, err);
    if (freeze_fd < 0)
        return ERR_TRY_AGAIN;

    rc = copy_bytes(disk, to_fd, err);
    if (rc < 0)
        return rc;
    return machine_thaw(&freeze_fd, err) < 0 ? ERR_TRY_AGAIN : 0;
}

/* The sandbox that may be writing to it. One that has none gets names that nothing else has. */
static int find_writer(const struct context *context, const struct named_file *file,
                       struct volume_user *out, struct error *err)
{
    COPY_TEXT(out->sandbox, file->sandbox[0] ? file->sandbox : file->name);
    COPY_TEXT(out->disk, file->name);
    if (file->sandbox[0])
        return 0;

    struct volume_row volume;
    auto_buf struct buf users = { 0 };
    int rc = volume_row_find_by_id(context->store, file->name, &volume, err);
    if (rc == 0)
        rc = volume_rows_list_users(context->store, &volume, &users, err);
    if (users.len && !buf_items(&users, struct volume_user)->is_read_only)
        *out = *buf_items(&users, struct volume_user);
    return rc == ERR_NOT_FOUND ? 0 : rc;
}

int disk_copy_for_backup(const struct context *context, const struct captured_file *disk,
                         enum disk_state *state, struct error *err)
{
    auto_close int fd = service_create_unnamed_file(context->service, err);
    if (fd < 0)
        return fd;

    struct volume_user writer;
    int rc = find_writer(context, &disk->named, &writer, err);
    if (rc < 0)
        return rc;

    /* Or a start would find the disk locked, and a snapshot would thaw the guest too early. */
    auto_close int lock_fd = context_lock(context, writer.sandbox, err);
    if (lock_fd < 0)
        return lock_fd;

    rc = ERR_TRY_AGAIN;
    for (int count = 0; rc == ERR_TRY_AGAIN && count < MAX_TRIES; count++)
        rc = copy_still(context, disk, writer.disk, fd, state, err);

    /* A supervisor that is stuck, or too old to halt, must not cost everyone the backup. */
    if (rc == ERR_TRY_AGAIN) {
        *state = DISK_CHANGING;
        rc = copy_bytes(disk, fd, err);
    }
    return rc < 0 ? rc : take_fd(&fd);
}
