#include "sandbox/snapshot_files.h"

#include "sandbox/disk.h"

#include <errno.h>
#include <fcntl.h>

int snapshot_file_put(const struct places *places, int disk_fd, struct claim *out,
                      struct error *err)
{
    return disk_copy(disk_fd, places->snapshots_fd, out, err);
}

void snapshot_file_release(const struct places *places, struct claim *file)
{
    claim_drop(places, places->snapshots_fd, file);
}

int snapshot_file_get(const struct places *places, const char *id, struct claim *disk,
                      struct error *err)
{
    auto_close int fd = stored_file_open(places->snapshots_fd, id, O_RDONLY);
    if (fd < 0)
        return fail_errno(err, fd, "snapshot %s does not open", id);
    return disk_copy(fd, places->disks_fd, disk, err);
}
