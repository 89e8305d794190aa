#include "sandbox/supervisor/drives.h"

#include "base/helpers.h"
#include "blobs/bases.h"
#include "blobs/fingerprints.h"
#include "blobs/locks.h"
#include "blobs/memory_images.h"
#include "sandbox/supervisor/supervisor.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

static int lock_fds[MAX_MOUNTS] = { [0 ... MAX_MOUNTS - 1] = -1 };

/*
 * The store decides who may mount a volume, and this lock is for a machine that has outlived that.
 * A VMM can open again what it has a descriptor of, so a reader's finds the file read-only.
 */
static int open_volume(const struct paths *paths, size_t index, struct error *err)
{
    const struct boot_mount *mount = &supervisor.boot.mounts[index];
    int fd = lock_fds[index] = stored_file_open(paths->volumes_fd, mount->volume, O_RDONLY);
    if (fd < 0)
        return fail_errno(err, fd, "the volume for %s does not open", mount->path);
    if (lock_until(fd, mount->is_read_only ? LOCK_SH : LOCK_EX, host_deadline_us(1)) < 0)
        return fail(err, -EBUSY, "the volume for %s is still in use", mount->path);

    struct vmm_drive *drive = &supervisor.config.drives[DRIVE_FIRST_VOLUME + index];
    drive->is_read_only = mount->is_read_only;
    /* Another reader's VMM may be about to open it, as the user nobody. */
    struct stat info;
    if (fstat(fd, &info) == 0 && fchmod(fd, mount->is_read_only ? info.st_mode & 0404 : 0600) == 0)
        drive->fd =
            open(own_fd_path(fd).text, (mount->is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (drive->fd < 0)
        return fail_errno(err, -errno, "the volume for %s does not open", mount->path);
    return 0;
}

int drives_open(const struct paths *paths, struct error *err)
{
    const struct boot *boot = &supervisor.boot;
    struct stat image;
    /* See vmm/filter.c. */
    if (boot->has_image && (fstat(SUPERVISOR_IMAGE, &image) < 0 || image.st_mode & 0222))
        return fail(err, -EPERM, "its image's file is writable, and must have mode 0444 or less");

    struct vmm_drive *drives = supervisor.config.drives;
    drives[DRIVE_IMAGE] = (struct vmm_drive){ boot->has_image ? SUPERVISOR_IMAGE : -1, -1, true };
    drives[DRIVE_DISK].fd = SUPERVISOR_DISK;
    int rc = base_open(paths, supervisor.id, &drives[DRIVE_DISK].base_fd, err);
    if (rc < 0)
        return rc;

    struct stat base;
    if (fstat(drives[DRIVE_DISK].base_fd, &base) == 0 && base.st_mode & 0222)
        return fail(err, -EPERM, "the base of its disk is writable, and must have mode 0400");
    if (drives[DRIVE_DISK].base_fd >= 0 && !vmm_driver()->has_layers)
        return fail(err, -ENOTSUP, "%s cannot use a disk that has a base", vmm_driver()->name);

    for (size_t i = 0; rc == 0 && i < boot->mount_count; i++)
        rc = open_volume(paths, i, err);
    return rc;
}

int drives_mount_volumes(struct error *err)
{
    for (uint8_t i = 0; i < supervisor.boot.mount_count; i++) {
        const struct boot_mount *mount = &supervisor.boot.mounts[i];
        auto_buf struct buf body = { 0 };
        buf_add_u8(&body, i);
        buf_add_u8(&body, mount->is_read_only);
        strings_add(&body, mount->path);
        int rc = body.failed ? fail_memory(err)
                             : guest_ask_and_wait(REQUEST_MOUNT, buf_span(&body), err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int drives_sync(struct error *err)
{
    for (int slot = DRIVE_DISK; slot < DRIVE_COUNT; slot++) {
        const struct vmm_drive *drive = &supervisor.config.drives[slot];
        if (drive->fd >= 0 && fsync(drive->fd) < 0)
            return fail_errno(err, -errno, "cannot write a disk");
    }
    return 0;
}

void drives_describe(struct buf *out)
{
    memory_image_describe_disk(SUPERVISOR_DISK, out);
    for (size_t i = 0; i < MAX_MOUNTS; i++) {
        const struct boot_mount *mount = &supervisor.boot.mounts[i];
        buf_printf(out, "set of volumes=%s %d %s%c", mount->volume, mount->is_read_only,
                   mount->path, '\0');
        fingerprint_add_file(out, "state of a volume", lock_fds[i], "");
    }
}

void drives_release_volumes(void)
{
    for (size_t i = 0; i < MAX_MOUNTS; i++) {
        close_fd(&supervisor.config.drives[DRIVE_FIRST_VOLUME + i].fd);
        close_fd(&lock_fds[i]);
    }
}
