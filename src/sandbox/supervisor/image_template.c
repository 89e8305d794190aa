/*
 * Its memory is the little in which it differs from the template that it started from. Its folder
 * also has the disk, and a symbolic link to the image, by which the sweep sees that that has gone.
 */
#include "base/folder.h"
#include "base/helpers.h"
#include "blobs/memory_images.h"
#include "blobs/sparse.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/supervisor.h"
#include "sandbox/supervisor/suspension.h"
#include "sandbox/supervisor/template.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>

#define DISK_FILE "disk"

enum {
    /* For its disk, and for its own memory. Its first command is the image's, and may do anything.
     */
    MAX_PART_BYTES = 128 * 1024 * 1024
};

/* An image's name is its digest. */
static void find_image(char path[PATH_MAX])
{
    ssize_t len = readlink(own_fd_path(SUPERVISOR_IMAGE).text, path, PATH_MAX - 1);
    path[MAX(len, 0)] = '\0';
}

int image_template_lock(const struct paths *paths, char key[DIGEST_SIZE], struct error *err)
{
    char path[PATH_MAX];
    find_image(path);
    const char *digest = strrchr(path, '/');
    if (!digest || !is_digest(digest + 1))
        return fail(err, -ENOENT, "the image has been removed");

    auto_buf struct buf facts = { 0 };
    buf_printf(&facts, "%s %" PRIu64, digest, supervisor.boot.format_bytes);
    return facts.failed ? fail_memory(err) : template_lock(paths, buf_span(&facts), key, err);
}

int image_template_open(const struct paths *paths, const char *key, struct saved_machine *out,
                        struct error *err)
{
    auto_close int folder_fd = template_find(paths, key);
    if (folder_fd < 0)
        return fail(err, folder_fd, "there is no such template");

    int rc = saved_machine_open(folder_fd, "", out, err);
    if (rc < 0)
        return rc;

    auto_close int disk_fd = openat(folder_fd, DISK_FILE, O_RDONLY | O_CLOEXEC);
    if (sparse_size(disk_fd) != supervisor.boot.format_bytes)
        return fail(err, ERR_DAMAGED, "its disk is damaged");

    rc = sparse_copy(disk_fd, SUPERVISOR_DISK);
    return rc < 0 ? fail_errno(err, rc, "cannot create a disk") : 0;
}

static int add_disk_and_link(int folder_fd, struct error *err)
{
    char path[PATH_MAX];
    find_image(path);
    auto_close int fd = openat(folder_fd, DISK_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    int rc = fd < 0 ? -errno : sparse_copy(SUPERVISOR_DISK, fd);
    if (rc == 0 && symlinkat(path, folder_fd, TEMPLATE_IMAGE_LINK) < 0)
        rc = -errno;
    return rc < 0 ? fail_errno(err, rc, "cannot save a template") : 0;
}

static int save_halted(int folder_fd, struct error *err)
{
    /* Each copy would have the key of that gateway's authority. */
    if (egress.has_started_gateway || sparse_stored_bytes(SUPERVISOR_DISK) > MAX_PART_BYTES)
        return fail(err, -ECANCELED, "the image's first command has done too much");

    struct save_plan plan = { folder_fd, "", supervisor.source.own_fd, MAX_PART_BYTES,
                              .may_fill_disk = true };
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    int rc = saved_machine_write(&supervisor.vmm, &plan, &saved, err);
    if (rc == 0)
        rc = add_disk_and_link(folder_fd, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf state = { 0 };
    suspension_encode(&state);
    return state.failed ? fail_memory(err)
                        : saved_machine_finish(&plan, &saved, buf_span(&state), err);
}

void image_template_save(const struct paths *paths, const char *key)
{
    struct error ignored;
    auto_close int folder_fd = template_begin(paths, key, &ignored);
    if (folder_fd < 0)
        return;

    int rc = suspension_begin(false, &ignored);
    if (rc == 0)
        rc = save_halted(folder_fd, &ignored);
    if (rc < 0)
        folder_remove(paths->templates_fd, key);
    if (!supervisor.guest_is_lost)
        suspension_end();
}
