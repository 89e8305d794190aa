/* Mounts and freezes the guest's root file system, and its volumes. */
#include "base/folder.h"
#include "guest/image_window.h"
#include "guest/machine.h"
#include "guest/vercel_folder.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <linux/fs.h>

/* The host attaches them in this order. */
#define IMAGE_DEVICE "/dev/vda"
#define DISK_DEVICE "/dev/vdb"

#define FIRST_VOLUME_DEVICE "/dev/vdc"
#define DISK_OPTIONS "errors=remount-ro,noinit_itable,no_prefetch_block_bitmaps"
#define DOCKER_FOLDER "/var/lib/docker"

/* No path leads to the disk's own file system once the overlay is the root. */
static int disk_fd = -1;
static bool has_volume[MAX_MOUNTS];

/* The roots of the disk and of the writable volumes. */
static int writable_fds[1 + MAX_MOUNTS];
static size_t writable_count;

static int mount_at(const char *source, const char *path, const char *type, unsigned long flags,
                    const char *options)
{
    mkdir(path, 0755);
    return mount(source, path, type, flags, options) < 0 ? -errno : 0;
}

static int mount_overlay(bool has_window, struct error *err)
{
    int rc =
        has_window ? mount_at(IMAGE_WINDOW_DEVICE, "/image", "ext4", MS_RDONLY, "dax") : -ENODEV;
    /* Not every file system that ext4 mounts can be used in place. */
    if (rc < 0)
        rc = mount_at(IMAGE_DEVICE, "/image", "ext4", MS_RDONLY, NULL);
    if (rc < 0)
        return fail_errno(err, rc, "its image does not mount");
    mkdir("/disk/files", 0755);
    mkdir("/disk/work", 0755);
    /* Without redirect_dir, renaming a folder of the image fails as if across devices. */
    rc = mount_at("overlay", "/new", "overlay", MS_NOATIME,
                  "lowerdir=/image,upperdir=/disk/files,workdir=/disk/work,redirect_dir=on");
    return rc < 0 ? fail_errno(err, rc, "its disk does not mount over its image") : 0;
}

bool root_make_mount_point(const char *path)
{
    if (mkdir(path, 0755) == 0)
        return true;
    if (errno == ENOENT)
        return folder_create_parents(path, 0755) == 0 && mkdir(path, 0755) == 0;
    struct stat info;
    if (lstat(path, &info) < 0 || !S_ISDIR(info.st_mode))
        return false;
    auto_listing DIR *listing = folder_list(AT_FDCWD, path);
    return listing && !folder_next(listing);
}

/* Docker's storage driver is an overlay, which cannot keep its files on another overlay. */
static void mount_docker_storage(void)
{
    if (!root_make_mount_point(DOCKER_FOLDER))
        return;
    mkdirat(disk_fd, "docker", 0710);
    auto_close int tree_fd = open_tree(disk_fd, "docker", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    move_mount(tree_fd, "", AT_FDCWD, DOCKER_FOLDER, MOVE_MOUNT_F_EMPTY_PATH);
}

int root_mount(bool has_image, bool has_window, struct error *err)
{
    const char *disk = has_image ? "/disk" : "/new";
    int rc = mount_at(DISK_DEVICE, disk, "ext4", MS_NOATIME, DISK_OPTIONS);
    if (rc < 0)
        return fail_errno(err, rc, "its disk does not mount");
    disk_fd = open(disk, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    writable_fds[writable_count++] = disk_fd;
    rc = has_image ? mount_overlay(has_window, err) : 0;
    if (rc < 0)
        return rc;

    for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++) {
        char path[32];
        snprintf(path, sizeof(path), "/new%s", kernel_mounts[i]);
        rc = mount_at(kernel_mounts[i], path, NULL, MS_MOVE, NULL);
        if (rc < 0)
            return fail_errno(err, rc, "its disk has no folder %s", kernel_mounts[i]);
    }
    if (chdir("/new") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return fail_errno(err, -errno, "enter its root");
    /* So that what is mounted in the workspace appears under both of its names. */
    if (mount(NULL, "/", NULL, MS_SHARED, NULL) < 0)
        return fail_errno(err, -errno, "share its root's mounts");

    /* An image that is still to be unpacked may bring either folder. */
    if (has_image || access(GUEST_WORKSPACE, F_OK) == 0)
        vercel_folder_mount();
    if (has_image) {
        vercel_folder_follow();
        mount_docker_storage();
    }
    return 0;
}

int root_mount_volume(uint8_t index, const char *path, bool is_read_only, struct error *err)
{
    if (has_volume[index])
        return 0;

    char device[] = FIRST_VOLUME_DEVICE;
    device[strlen(device) - 1] = (char)(device[strlen(device) - 1] + index);
    folder_create_parents(path, 0755);
    /* The host refuses a reader's writes, so it must not try to replay the journal. */
    int rc = mount_at(device, path, "ext4", MS_NOATIME | MS_NODEV | (is_read_only ? MS_RDONLY : 0),
                      is_read_only ? "noload" : DISK_OPTIONS);
    if (rc < 0)
        return fail_errno(err, rc, "a volume does not mount at %s", path);

    has_volume[index] = true;
    if (is_read_only)
        return 0;

    /* Only a new one has that, which would keep a database or a clone out of its root. */
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    writable_fds[writable_count++] = fd;
    return unlinkat(fd, "lost+found", AT_REMOVEDIR) == 0;
}

int root_sync(struct error *err)
{
    for (size_t i = 0; i < writable_count; i++)
        if (syncfs(writable_fds[i]) < 0)
            return fail_errno(err, -errno, "write its files");
    return 0;
}

/* Blocks count as free only once the journal has their release, so sync first. */
void root_trim(void)
{
    for (size_t i = 0; i < writable_count; i++)
        ioctl(writable_fds[i], FITRIM, &(struct fstrim_range){ .len = UINT64_MAX });
}

int root_freeze(struct error *err)
{
    int rc = root_sync(err);
    if (rc < 0)
        return rc;

    root_trim();
    for (size_t i = 0; i < writable_count; i++)
        if (ioctl(writable_fds[i], FIFREEZE, 0) < 0)
            return fail_errno(err, -errno, "freeze its disk");
    return 0;
}

void root_thaw(void)
{
    for (size_t i = 0; i < writable_count; i++)
        ioctl(writable_fds[i], FITHAW, 0);
}
