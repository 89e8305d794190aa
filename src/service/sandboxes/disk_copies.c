/* New disks and snapshots, and the memory images that go with them. Each is a draft at first. */
#include "base/time.h"
#include "blobs/bases.h"
#include "blobs/memory_images.h"
#include "sandbox/disk.h"
#include "service/sandboxes/internal.h"

#include <fcntl.h>
#include <stdio.h>

static int fill_from_snapshot(const struct context *context, const struct sandbox_row *row,
                              const struct snapshot_row *snapshot, const struct locked_file *draft,
                              struct error *err)
{
    const struct paths *paths = context->paths;
    auto_close int fd = stored_file_open(paths->snapshots_fd, snapshot->id, O_RDONLY);
    if (fd < 0)
        return fail_errno(err, fd, "snapshot %s does not open", snapshot->id);

    int rc = machine_takes_layers(row->vmm)
                 ? base_share_snapshot(paths, fd, draft, err)
                 : disk_flatten((struct disk_files){ fd, -1 }, draft->fd, err);
    if (rc < 0 || !memory_image_exists(paths, snapshot->id))
        return rc;

    return memory_image_copy(paths, snapshot->id, draft->id, true, err);
}

int disk_create_from(const struct context *context, struct sandbox_row *row,
                     const char *snapshot_id, struct locked_file *out, struct error *err)
{
    struct snapshot_row snapshot = { 0 };
    int rc = snapshot_id[0] ? snapshot_row_find(context->store, snapshot_id, &snapshot, err) : 0;
    if (rc == 0)
        rc = draft_create(context->paths->disks_fd, out, err);
    if (rc < 0)
        return rc;

    row->reset_ms = wall_ms();
    row->is_paused = snapshot.memory_bytes != 0;
    if (snapshot_id[0]) {
        COPY_TEXT(row->image, snapshot.image);
        COPY_TEXT(row->image_name, snapshot.image_name);
        row->disk_bytes = snapshot.disk_bytes;
        rc = fill_from_snapshot(context, row, &snapshot, out, err);
    } else {
        rc = disk_format(out->fd, row->disk_bytes, false, err);
    }
    if (rc < 0)
        return rc;

    return file_sync(out->fd, context->paths->disks_fd, err);
}

static int folder_of(const struct context *context, const struct disk_copy *copy)
{
    return copy->kind == COPY_AS_SNAPSHOT ? context->paths->snapshots_fd : context->paths->disks_fd;
}

/* For a disk that is still. */
static int copy_blocks(const struct context *context, const struct disk_copy *copy,
                       const struct locked_file *draft, struct error *err)
{
    auto_disk_files struct disk_files disk = NO_DISK_FILES;
    int rc = disk_files_open(context->paths, copy->disk, &disk, err);
    if (rc < 0)
        return rc;

    if (copy->kind == COPY_AS_SHARING_DISK)
        return base_share_disk(context->paths, copy->disk, disk, draft, err);
    return disk_flatten(disk, draft->fd, err);
}

/* For a disk that is locked. */
static int check_saved_memory(const struct context *context, const char *id, struct error *err)
{
    if (!memory_image_exists(context->paths, id))
        return fail(err, ERR_NOT_RUNNING, "the sandbox is neither running nor paused");

    auto_close int fd = stored_file_open(context->paths->disks_fd, id, O_PATH);
    auto_buf struct buf disk = { 0 };
    memory_image_describe_disk(fd, &disk);
    return memory_image_check_disks(context->paths, id, &disk, err);
}

static int copy_locked(const struct context *context, const struct disk_copy *copy,
                       const struct locked_file *draft, struct error *err)
{
    /* Again, since its supervisor may only just have ended. */
    struct sandbox_row row;
    struct error loss;
    if (sandbox_row_find_by_disk(context->store, copy->disk, &row, &loss) == 0 &&
        row.has_lost_writes) {
        error_format(&loss, 0, "the sandbox had already ended: %s", row.stop_reason);
        context_notify(context, loss.message);
    }
    int rc = copy_blocks(context, copy, draft, err);
    if (rc < 0 || !copy->has_memory)
        return rc;
    if (check_saved_memory(context, copy->disk, &loss) >= 0)
        return memory_image_copy(context->paths, copy->disk, draft->id, true, err);

    error_format(&loss, 0, "the copy has files and no memory: %s", loss.message);
    context_notify(context, loss.message);
    return 0;
}

static int copy_stopped(const struct context *context, const struct disk_copy *copy,
                        const struct locked_file *draft, struct error *err)
{
    struct locked_file disk = NO_LOCKED_FILE;
    int rc = disk_lock(context->paths, copy->disk, &disk, err);
    if (rc == 0)
        rc = copy_locked(context, copy, draft, err);
    close_fd(&disk.fd);
    return rc;
}

static int copy_running(const struct context *context, const struct disk_copy *copy,
                        const struct machine *machine, const struct locked_file *draft,
                        struct error *err)
{
    /* A fork boots at once, and so has no use for a memory that would outlast a power cut. */
    bool syncs = copy->kind == COPY_AS_SNAPSHOT;
    auto_close int freeze_fd = copy->has_memory ? machine_capture(machine, draft->id, syncs, err)
                                                : machine_freeze(machine, err);
    if (freeze_fd == ERR_GUEST_FAILED || freeze_fd == ERR_MACHINE_LOST)
        return fail(err, ERR_FILES_LOST, "its %s could not be saved: %s",
                    copy->has_memory ? "memory" : "files", err->message);
    if (freeze_fd < 0)
        return as_internal_error(freeze_fd);

    int rc = copy_blocks(context, copy, draft, err);
    if (rc < 0)
        return rc;

    return as_internal_error(machine_thaw(&freeze_fd, err));
}

int disk_copy(const struct context *context, const struct disk_copy *copy, struct locked_file *out,
              struct error *err)
{
    int folder_fd = folder_of(context, copy);
    int rc = draft_create(folder_fd, out, err);
    if (rc < 0)
        return rc;

    auto_machine struct machine machine = NO_MACHINE;
    rc = machine_find(context->paths, copy->disk, &machine, err);
    if (rc == 0)
        rc = copy_running(context, copy, &machine, out, err);
    else if (rc == ERR_NOT_RUNNING)
        rc = copy_stopped(context, copy, out, err);
    if (rc == 0)
        return file_sync(out->fd, folder_fd, err);

    /* It may have paused by itself while it was being asked. */
    bool has_paused = machine.folder_fd >= 0 && memory_image_exists(context->paths, copy->disk);
    if (!has_paused || ftruncate(out->fd, 0) < 0)
        return rc;

    rc = copy_stopped(context, copy, out, err);
    return rc < 0 ? rc : file_sync(out->fd, folder_fd, err);
}
