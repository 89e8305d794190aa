/* Removing what crashes have left, what has been deleted and what has expired. */
#include "base/folder.h"
#include "blobs/bases.h"
#include "blobs/memory_images.h"
#include "sandbox/machine_folder.h"
#include "sandbox/network_log.h"
#include "sandbox/vmm/jail.h"
#include "sandbox/vmm/machine_name.h"
#include "service/images/images.h"
#include "service/sandboxes/internal.h"
#include "store/approvals.h"
#include "store/deletions.h"
#include "store/images.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

enum {
    TEMPLATE_UNUSED_SECONDS = 7 * 86400
};

/* Returns a descriptor with the lock, if nobody else has it and the file is still there. */
static int try_lock(int folder_fd, const char *name)
{
    struct stat info;
    auto_close int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool is_ours = flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &info) == 0 && info.st_nlink;
    return is_ours ? take_fd(&fd) : -1;
}

static void sweep_machines(const struct context *context)
{
    auto_listing DIR *listing = folder_list(context->paths->run_fd, ".");
    for (const char *id; (id = folder_next(listing));) {
        auto_close int fd = try_lock(context->paths->run_fd, id);
        if (fd < 0)
            continue;
        struct error ignored;
        jail_kill_strays(machine_name(id, fd).text);
        approval_rows_withdraw(context->store, id, NULL, &ignored);
        machine_folder_remove(context->paths, id, fd);
    }
}

/* Settles the drafts that nobody holds, and labels the files that have a row and no label. */
static void sweep_files(const struct context *context, int folder_fd)
{
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        struct locked_file draft = NO_LOCKED_FILE;
        struct error ignored;
        if (id_parse(name, DRAFT_SUFFIX, draft.id)) {
            draft.fd = try_lock(folder_fd, name);
            draft_settle(context, folder_fd, &draft);
        } else if (id_parse(name, "", draft.id) && !label_exists(context->paths, name) &&
                   store_needs_file(context->store, name, &ignored) > 0) {
            label_update(context, name);
        }
    }
}

/* The record goes last, and only once a power cut cannot bring the file back. */
static void delete_file(const struct context *context, int folder_fd,
                        const struct deletion *deletion)
{
    struct error ignored;
    if (unlinkat(folder_fd, deletion->file, 0) < 0 && errno != ENOENT)
        return;
    if (fsync(folder_fd) == 0)
        deletions_remove(context->store, deletion->folder, deletion->file, &ignored);
}

static void sweep_deleted_files(const struct context *context, const char *folder, int folder_fd)
{
    auto_buf struct buf deletions = { 0 };
    struct error ignored;
    deletions_list(context->store, folder, &deletions, &ignored);
    buf_each(&deletions, const struct deletion, deletion) {
        label_remove(context->paths, deletion->file);
        delete_file(context, folder_fd, deletion);
    }
}

static bool may_be_needed(const struct buf *orphans, const char *digest)
{
    buf_each(orphans, const struct orphan, orphan)
        if (orphan->kind != ORPHAN_VOLUME &&
            (!orphan->has_label || strcmp(orphan->label.image, digest) == 0))
            return true;
    return false;
}

/* Whoever adds a pin holds a shared lock on the folder until its row is there. */
static void sweep_deleted_pins(const struct context *context)
{
    auto_close int lock_fd = try_lock(context->paths->pins_fd, ".");
    if (lock_fd < 0)
        return;

    auto_buf struct buf deletions = { 0 };
    auto_buf struct buf orphans = { 0 };
    struct error ignored;
    deletions_list(context->store, PINS_FOLDER, &deletions, &ignored);
    if (!deletions.len || orphans_find_all(context, &orphans, &ignored) < 0)
        return;

    buf_each(&deletions, const struct deletion, deletion)
        if (!may_be_needed(&orphans, deletion->file))
            delete_file(context, context->paths->pins_fd, deletion);
}

void sweep_deleted(const struct context *context)
{
    struct error ignored;
    image_rows_release(context->store, &ignored);
    sweep_deleted_files(context, DISKS_FOLDER, context->paths->disks_fd);
    sweep_deleted_files(context, SNAPSHOTS_FOLDER, context->paths->snapshots_fd);
    sweep_deleted_files(context, VOLUMES_FOLDER, context->paths->volumes_fd);
    sweep_deleted_pins(context);
    memory_images_sweep(context->paths);
    bases_sweep(context->paths);
}

static bool is_draft(const struct paths *paths, const char *name)
{
    char id[ID_SIZE];
    return id_parse(name, DRAFT_SUFFIX, id);
}

static bool has_lost_image(const struct paths *paths, const char *name)
{
    char link[NAME_MAX + sizeof("/" TEMPLATE_IMAGE_LINK)];
    snprintf(link, sizeof(link), "%s/" TEMPLATE_IMAGE_LINK, name);
    return faccessat(paths->templates_fd, link, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
           faccessat(paths->templates_fd, link, F_OK, 0) < 0;
}

static bool is_unused_template(const struct paths *paths, const char *name)
{
    return strlen(name) != DIGEST_SIZE - 1 || has_lost_image(paths, name) ||
           file_is_older(paths->templates_fd, name, TEMPLATE_UNUSED_SECONDS);
}

/* Whoever adds to one of these folders holds a shared lock on it meanwhile. */
static void sweep_shared(const struct context *context, int folder_fd,
                         bool (*is_garbage)(const struct paths *paths, const char *name))
{
    auto_listing DIR *listing = folder_list(folder_fd, ".");
    if (!listing || flock(dirfd(listing), LOCK_EX | LOCK_NB) < 0)
        return;
    for (const char *name; (name = folder_next(listing));)
        if (is_garbage(context->paths, name))
            folder_remove(folder_fd, name);
}

static void sweep_unfinished(const struct context *context)
{
    auto_buf struct buf rows = { 0 };
    struct error ignored;
    sandbox_rows_list_active(context->store, NULL, &rows, &ignored);
    buf_each(&rows, const struct sandbox_row, row)
        if (!sandbox_is_created(row))
            sandbox_discard_unfinished(context, row->id, &ignored);
}

void sweep(const struct context *context)
{
    struct error ignored;
    sweep_machines(context);
    sweep_unfinished(context);
    scratch_sweep(context);
    temporary_sweep(context);
    snapshot_rows_prune(context->store, &ignored);
    sweep_files(context, context->paths->disks_fd);
    sweep_files(context, context->paths->snapshots_fd);
    sweep_files(context, context->paths->volumes_fd);
    sweep_deleted(context);
    sweep_shared(context, context->paths->pins_fd, is_draft);
    images_sweep(context);
    sweep_shared(context, context->paths->templates_fd, is_unused_template);
    sweep_shared(context, context->paths->logs_fd, network_log_is_stale);
}

void sandboxes_sweep(struct service *service)
{
    auto_context struct context context = { 0 };
    struct error ignored;
    if (context_open_own(&context, service, &ignored) < 0)
        return;
    upgrade_take_over(&context);
    sweep(&context);
}
