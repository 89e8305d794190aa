#include "service/backup/staging.h"

#include "blobs/sparse.h"
#include "service/backup/progress.h"

#include <sys/statvfs.h>

enum {
    /* For what others write meanwhile. A small file system keeps a tenth of itself. */
    MARGIN_BYTES = 1024 * 1024 * 1024,
    MARGIN_DIVISOR = 10
};

int staging_check_room(int fd, uint64_t bytes, struct error *err)
{
    struct statvfs space;
    if (fstatvfs(fd, &space) < 0)
        return fail_errno(err, -errno, "cannot find how much space is free");

    uint64_t free_bytes = space.f_bavail * space.f_frsize;
    uint64_t margin_bytes =
        MIN(space.f_blocks * space.f_frsize / MARGIN_DIVISOR, (uint64_t)MARGIN_BYTES);
    if (bytes + margin_bytes <= free_bytes)
        return 0;
    return fail(err, -ENOSPC, "its copy needs %.1f MiB free in the state folder, which has %.1f",
                progress_mib(bytes + margin_bytes), progress_mib(free_bytes));
}

int staging_copy(struct disk_files from, int to_fd, struct error *err)
{
    if (ftruncate(to_fd, 0) < 0)
        return fail_errno(err, -errno, "cannot copy it");
    if (from.base_fd < 0 && sparse_share(from.fd, to_fd))
        return 0;

    int rc = staging_check_room(to_fd, disk_stored_bytes(from), err);
    if (rc < 0)
        return rc;

    return disk_flatten(from, to_fd, err);
}
