/*
 * bases/ID is made while the draft of that disk exists, and goes only after the disk.
 * bases/ID.forks is the base of the latest copy of disk ID, so that the next copy can find it.
 */
#include "blobs/bases.h"

#include "base/file.h"
#include "base/folder.h"
#include "blobs/sparse.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define FORKS_SUFFIX ".forks"

enum {
    /* A copy that differs by more than this part of the base, and so many bytes, gets a new one. */
    DIFFERENCE_DIVISOR = 4,
    SMALL_DIFFERENCE_BYTES = 8 * 1024 * 1024
};

struct forks_name {
    char text[ID_SIZE + sizeof(FORKS_SUFFIX)];
};

static struct forks_name forks_name(const char *id)
{
    struct forks_name name;
    snprintf(name.text, sizeof(name.text), "%.*s" FORKS_SUFFIX, ID_SIZE - 1, id);
    return name;
}

int base_open(const struct paths *paths, const char *disk, int *base_fd, struct error *err)
{
    *base_fd = openat(paths->bases_fd, disk, O_RDONLY | O_CLOEXEC);
    if (*base_fd < 0 && errno != ENOENT)
        return fail_errno(err, -errno, "the base of its disk does not open");
    return 0;
}

int disk_files_open(const struct paths *paths, const char *id, struct disk_files *out,
                    struct error *err)
{
    /* The base first, since its link goes only after the disk has. */
    int rc = base_open(paths, id, &out->base_fd, err);
    if (rc < 0)
        return rc;

    out->fd = openat(paths->disks_fd, draft_name(id).text, O_RDONLY | O_CLOEXEC);
    if (out->fd < 0 || faccessat(paths->disks_fd, id, F_OK, 0) == 0) {
        close_fd(&out->fd);
        out->fd = openat(paths->disks_fd, id, O_RDONLY | O_CLOEXEC);
    }
    return out->fd < 0 ? fail_errno(err, -errno, "its disk does not open") : 0;
}

void disk_files_close(struct disk_files *disk)
{
    close_fd(&disk->fd);
    close_fd(&disk->base_fd);
}

/*
 * A VMM can open again what it has a descriptor of, so only the mode keeps it from writing to a
 * base. -EFBIG, here and below, leaves the draft empty for another way to be tried.
 */
static int write_over(const struct paths *paths, const struct locked_file *draft, int base_fd,
                      struct disk_files source, struct error *err)
{
    int rc = fchmod(base_fd, 0400) < 0 ? -errno : file_link(base_fd, paths->bases_fd, draft->id);
    if (rc < 0)
        return fail(err, -EFBIG, "the base cannot be shared: %s", strerror(-rc));

    uint64_t max_bytes = sparse_stored_bytes(base_fd) / DIFFERENCE_DIVISOR + SMALL_DIFFERENCE_BYTES;
    rc = layer_write((struct disk_files){ draft->fd, base_fd }, source, max_bytes, err);
    if (rc == 0)
        return file_sync(base_fd, paths->bases_fd, err);

    if (unlinkat(paths->bases_fd, draft->id, 0) < 0 || fsync(paths->bases_fd) < 0 ||
        ftruncate(draft->fd, 0) < 0)
        return fail_errno(err, -errno, "cannot copy a disk");
    return rc;
}

static int write_over_new_base(const struct paths *paths, const char *link,
                               const struct locked_file *draft, struct disk_files source,
                               struct error *err)
{
    struct locked_file base = NO_LOCKED_FILE;
    int rc = draft_create(paths->disks_fd, &base, err);
    if (rc == 0)
        rc = disk_flatten(source, base.fd, err);
    if (rc == 0)
        rc = write_over(paths, draft, base.fd, (struct disk_files){ base.fd, -1 }, err);
    if (rc == 0)
        file_link(base.fd, paths->bases_fd, link);
    draft_discard(paths->disks_fd, &base);
    return rc;
}

static int write_copy(const struct paths *paths, const char *id, const struct locked_file *draft,
                      struct disk_files source, struct error *err)
{
    struct forks_name name = forks_name(id);
    auto_close int latest_fd = openat(paths->bases_fd, name.text, O_RDONLY | O_CLOEXEC);
    int base_fd = latest_fd >= 0 ? latest_fd : source.base_fd;
    int rc = base_fd >= 0 ? write_over(paths, draft, base_fd, source, err) : -EFBIG;
    if (rc != -EFBIG)
        return rc;

    unlinkat(paths->bases_fd, name.text, 0);
    return write_over_new_base(paths, name.text, draft, source, err);
}

int base_share_snapshot(const struct paths *paths, int snapshot_fd, const struct locked_file *draft,
                        struct error *err)
{
    if (sparse_share(snapshot_fd, draft->fd))
        return 0;

    struct disk_files source = { snapshot_fd, -1 };
    int rc = write_over(paths, draft, snapshot_fd, source, err);
    return rc == -EFBIG ? disk_flatten(source, draft->fd, err) : rc;
}

int base_share_disk(const struct paths *paths, const char *id, struct disk_files disk,
                    const struct locked_file *draft, struct error *err)
{
    if (disk.base_fd < 0 && sparse_share(disk.fd, draft->fd))
        return 0;

    int rc = write_copy(paths, id, draft, disk, err);
    return rc == -EFBIG ? disk_flatten(disk, draft->fd, err) : rc;
}

static bool is_unshared(const struct paths *paths, const char *name)
{
    struct stat info;
    return fstatat(paths->bases_fd, name, &info, 0) == 0 && info.st_nlink == 1;
}

void bases_sweep(const struct paths *paths)
{
    char id[ID_SIZE];
    auto_listing DIR *listing = folder_list(paths->bases_fd, ".");
    for (const char *name; (name = folder_next(listing));) {
        bool is_link = id_parse(name, "", id) || id_parse(name, FORKS_SUFFIX, id);
        /* A power cut must not bring a layer back without its base. */
        if (is_link && stored_file_is_gone(paths->disks_fd, id) && fsync(paths->disks_fd) == 0)
            unlinkat(paths->bases_fd, name, 0);
    }
    auto_listing DIR *rest = folder_list(paths->bases_fd, ".");
    for (const char *name; (name = folder_next(rest));)
        if (id_parse(name, FORKS_SUFFIX, id) && is_unshared(paths, name))
            unlinkat(paths->bases_fd, name, 0);
}
