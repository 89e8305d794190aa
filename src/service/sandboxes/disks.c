/* Keeping sandboxes' disks and their rows in agreement. blobs/drafts.h has the rules. */
#include "blobs/bases.h"
#include "blobs/memory_images.h"
#include "blobs/sparse.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"
#include "store/deletions.h"
#include "store/volumes.h"

#include <fcntl.h>

/* Less is not worth a copy of the disk. */
#define MIN_HIDDEN_BYTES (UINT64_C(16) << 20)

uint64_t disk_measure(const struct context *context, const char *id)
{
    auto_disk_files struct disk_files disk = NO_DISK_FILES;
    struct error ignored;
    disk_files_open(context->paths, id, &disk, &ignored);
    return disk_stored_bytes(disk);
}

static int replace_disk(const struct context *context, struct sandbox_row *row,
                        const char *new_disk, struct error *err)
{
    auto_close int pin_fd = image_retain(context, row->image, err);
    if (pin_fd < 0)
        return pin_fd;

    int rc = sandbox_abandon_machine(context, row, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(row->disk, new_disk);
    return sandbox_save(context, row, err);
}

/* Memory would make it paused, and so a user of its volumes, which others may have by now. */
static int drop_memory_if_mounting(const struct context *context, struct sandbox_row *row,
                                   const char *disk, struct error *err)
{
    if (!row->is_paused)
        return 0;

    auto_buf struct buf mounts = { 0 };
    int rc = mount_rows_list(context->store, row->id, &mounts, err);
    if (rc < 0 || !mounts.len)
        return rc;

    context_notify(context, "a sandbox that has volumes gets only the files of that snapshot");
    row->is_paused = false;
    return memory_image_remove(context->paths, disk, err);
}

int disk_reset(const struct context *context, struct sandbox_row *row, struct error *err)
{
    struct sandbox_row changed = *row;
    struct locked_file disk = NO_LOCKED_FILE;
    int rc = disk_create_from(context, &changed, changed.origin, &disk, err);
    if (rc == 0)
        rc = drop_memory_if_mounting(context, &changed, disk.id, err);
    if (rc == 0)
        rc = replace_disk(context, &changed, disk.id, err);
    if (rc == 0)
        *row = changed;
    draft_settle(context, context->paths->disks_fd, &disk);
    sweep_deleted(context);
    return rc;
}

static bool is_flattening_due(const struct context *context, const struct sandbox_row *row)
{
    auto_disk_files struct disk_files disk = NO_DISK_FILES;
    struct error ignored;
    if (disk_files_open(context->paths, row->disk, &disk, &ignored) < 0 || disk.base_fd < 0)
        return false;
    if (!machine_takes_layers(row->vmm))
        return true;

    uint64_t hidden_bytes;
    bool has_room = disk_stored_bytes(disk) <= sparse_room_bytes(disk.fd);
    return has_room && !row->is_paused &&
           layer_measure_hidden(disk, &hidden_bytes, &ignored) == 0 &&
           hidden_bytes > MAX(sparse_stored_bytes(disk.base_fd) / 2, MIN_HIDDEN_BYTES);
}

int disk_flatten_if_due(const struct context *context, struct sandbox_row *row, struct error *err)
{
    if (!is_flattening_due(context, row))
        return 0;

    struct sandbox_row changed = *row;
    struct locked_file disk = NO_LOCKED_FILE;
    int rc = disk_copy(context, &(struct disk_copy){ row->disk, COPY_AS_WHOLE_DISK }, &disk, err);
    if (rc == 0)
        rc = replace_disk(context, &changed, disk.id, err);
    if (rc == 0)
        *row = changed;
    draft_settle(context, context->paths->disks_fd, &disk);
    sweep_deleted(context);
    /* It was then only to save space, and the layer still serves. */
    return machine_takes_layers(row->vmm) ? 0 : rc;
}

void draft_settle_by_id(const struct context *context, int folder_fd, const char *id)
{
    struct error ignored;
    int is_needed = store_needs_file(context->store, id, &ignored);
    if (is_needed < 0)
        return;
    int rc = is_needed ? draft_keep(folder_fd, id) : 0;
    if (is_needed && rc == 0)
        label_update(context, id);
    /* A restored backup can bring back the draft of a file that has been kept since. */
    if (!is_needed || rc == -EEXIST)
        unlinkat(folder_fd, draft_name(id).text, 0);
}

void draft_settle(const struct context *context, int folder_fd, struct locked_file *file)
{
    if (file->fd >= 0)
        draft_settle_by_id(context, folder_fd, file->id);
    close_fd(&file->fd);
}

static void describe_disk(const struct sandbox_row *row, struct label *out)
{
    *out =
        (struct label){ .created_ms = row->created_ms,
                        .vcpus = row->vcpus,
                        .memory_bytes = row->memory_bytes,
                        .lifetime_ms = row->lifetime_ms,
                        .idle_ms = row->idle_ms,
                        .keep_snapshots = sandbox_keep_count(row),
                        .snapshot_ttl_ms = sandbox_snapshot_ttl_ms(row),
                        .is_persistent = row->tenant[0] && row->is_persistent && row->session[0] };
    COPY_TEXT(out->sandbox, row->id);
    COPY_TEXT(out->image, row->image);
    COPY_TEXT(out->image_name, row->image_name);
    COPY_TEXT(out->tenant, row->tenant);
    COPY_TEXT(out->name, row->tenant[0] ? row->name : "");
}

static void describe_snapshot(const struct snapshot_row *row, struct label *out)
{
    *out = (struct label){ .created_ms = row->created_ms, .expires_ms = row->expires_ms };
    COPY_TEXT(out->sandbox, row->sandbox);
    COPY_TEXT(out->image, row->image);
    COPY_TEXT(out->image_name, row->image_name);
    COPY_TEXT(out->tenant, row->tenant);
}

static void describe_volume(const struct volume_row *row, struct label *out)
{
    *out = (struct label){ .created_ms = row->created_ms };
    COPY_TEXT(out->tenant, row->tenant);
    COPY_TEXT(out->name, row->name);
}

static int describe_file(void *store, const char *id, struct label *out)
{
    struct error ignored;
    struct sandbox_row sandbox;
    int rc = sandbox_row_find_by_disk(store, id, &sandbox, &ignored);
    if (rc == 0)
        describe_disk(&sandbox, out);
    if (rc != ERR_NOT_FOUND)
        return rc;

    struct snapshot_row snapshot;
    rc = snapshot_row_find(store, id, &snapshot, &ignored);
    if (rc == 0)
        describe_snapshot(&snapshot, out);
    if (rc != ERR_NOT_FOUND)
        return rc;

    struct volume_row volume;
    rc = volume_row_find_by_id(store, id, &volume, &ignored);
    if (rc == 0)
        describe_volume(&volume, out);
    return rc;
}

void label_update(const struct context *context, const char *id)
{
    label_write(context->paths, id, describe_file, context->store);
}

bool disk_is_labelled_persistent(const struct context *context, const struct sandbox_row *row)
{
    struct label label;
    return label_read(context->paths, row->disk, &label) && label.is_persistent;
}

/* A store that is older than a reset names the disk from before that. */
static bool report_orphaned_disk(const struct context *context, const char *id, struct error *err)
{
    auto_buf struct buf orphans = { 0 };
    struct error ignored;
    orphans_find_all(context, &orphans, &ignored);
    buf_each(&orphans, const struct orphan, orphan) {
        if (orphan->kind != ORPHAN_DISK || strcmp(orphan->label.sandbox, id) != 0)
            continue;
        error_format(err, 0,
                     "the store names a disk for sandbox %s that has gone, and has no record of "
                     "another that it had. To use that one: cordon sandbox adopt %s",
                     id, orphan->id);
        return true;
    }
    return false;
}

/* Its newest snapshot, unless the disk came from that one and has never booted. */
static void choose_snapshot(const struct context *context, const struct sandbox_row *row,
                            char choice[ID_SIZE])
{
    auto_buf struct buf snapshots = { 0 };
    struct error ignored;
    snapshot_rows_list_all(context->store, row->id, &snapshots, &ignored);
    bool has_booted = row->booted_ms >= row->reset_ms;
    snprintf(choice, ID_SIZE, "%s", has_booted ? row->origin : "");
    buf_each(&snapshots, const struct snapshot_row, snapshot)
        if (has_booted || strcmp(snapshot->id, row->origin) != 0)
            memcpy(choice, snapshot->id, ID_SIZE);
}

int disk_report_bad(const struct context *context, const struct sandbox_row *row, bool is_missing,
                    struct error *err)
{
    if (!caller_may(context->caller, MAY_OPERATE))
        return fail(err, ERR_BAD_DISK,
                    "the sandbox does not boot: give it another current snapshot, or delete it");
    if (is_missing && report_orphaned_disk(context, row->id, err))
        return ERR_BAD_DISK;

    char choice[ID_SIZE];
    choose_snapshot(context, row, choice);
    return fail(err, ERR_BAD_DISK,
                "sandbox %s does not boot, and its disk has been left as it is: %.150s. If that "
                "happens again, give up its later changes for %s: cordon sandbox reset %s%s%s",
                row->id, err->message, choice[0] ? "a snapshot" : "its image", row->id,
                choice[0] ? " --to " : "", choice);
}
