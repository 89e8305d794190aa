#include "service/backup/staging.h"

#include "blobs/sparse.h"
#include "service/backup/progress.h"

#include <errno.h>

int staging_check_room(int fd, uint64_t bytes, struct error *err)
{
    uint64_t room_bytes = sparse_room_bytes(fd);
    if (bytes <= room_bytes)
        return 0;
    return fail(err, -ENOSPC,
                "its copy needs %.1f MiB free in the state folder, which can spare %.1f",
                progress_mib(bytes), progress_mib(room_bytes));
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
