#include "sandbox/vmm/firecracker_drives.h"

#include "blobs/sparse.h"
#include "sandbox/vmm/firecracker_api.h"
#include "sandbox/vmm/firecracker_state.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

static bool is_writable(const struct vmm_drive *drive)
{
    return drive->fd >= 0 && !drive->is_read_only;
}

int firecracker_let_read(int fd, const char *name, struct error *err)
{
    struct stat info;
    if (fstat(fd, &info) < 0)
        return fail_errno(err, -errno, "cannot give Firecracker %s", name);
    /* See filter.c. */
    if (info.st_mode & 0222)
        return fail(err, -EPERM, "%s is writable, and must have mode 0444 or less", name);

    bool is_closed = geteuid() == 0 && !(info.st_mode & S_IROTH);
    if (is_closed && fchmod(fd, (info.st_mode & 0444) | S_IROTH) < 0)
        return fail_errno(err, -errno, "cannot give Firecracker %s", name);
    return 0;
}

int firecracker_unlock_drives(const struct vmm_config *config, struct error *err)
{
    int rc = 0;
    for (int slot = 0; rc == 0 && slot < DRIVE_COUNT; slot++) {
        const struct vmm_drive *drive = &config->drives[slot];
        if (drive->fd >= 0 && drive->is_read_only)
            rc = firecracker_let_read(drive->fd, "a read-only drive", err);
        else if (is_writable(drive) && geteuid() == 0 && fchmod(drive->fd, 0606) < 0)
            rc = fail_errno(err, -errno, "cannot give Firecracker a disk");
    }
    return rc;
}

int firecracker_lock_drives(const struct vmm_config *config, struct error *err)
{
    int rc = 0;
    for (int slot = 0; slot < DRIVE_COUNT; slot++)
        if (is_writable(&config->drives[slot]) && fchmod(config->drives[slot].fd, 0600) < 0)
            rc = fail_errno(err, -errno, "cannot protect a disk");
    return rc;
}

/* The default cache would drop the guest's flushes, on which a snapshot and a clean stop rely. */
static int add_drive(struct vmm *vmm, int slot, bool is_read_only, struct error *err)
{
    char name[32], route[64];
    if (slot < DRIVE_FIRST_VOLUME)
        snprintf(name, sizeof(name), slot == DRIVE_IMAGE ? "image" : "disk");
    else
        snprintf(name, sizeof(name), "volume%d", slot - DRIVE_FIRST_VOLUME);
    snprintf(route, sizeof(route), "/drives/%s", name);
    return api_put(vmm, route, err,
                   "{\"drive_id\":\"%s\",\"path_on_host\":\"" FD_PATH "\",\"is_root_device\":false,"
                   "\"is_read_only\":%s,\"cache_type\":\"Writeback\"}",
                   name, FD_FIRST_DRIVE + slot, is_read_only ? "true" : "false");
}

/* The guest finds them in this order, so a blank keeps the place of any but the last ones. */
int firecracker_add_drives(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    int count = DRIVE_COUNT;
    while (count > DRIVE_FIRST_VOLUME && config->drives[count - 1].fd < 0)
        count--;

    int rc = 0;
    for (int slot = 0; rc == 0 && slot < count; slot++)
        rc = add_drive(vmm, slot, !is_writable(&config->drives[slot]), err);
    return rc;
}

void firecracker_describe_drives(const struct vmm_config *config, struct buf *out)
{
    for (int slot = 0; slot < DRIVE_COUNT; slot++) {
        const struct vmm_drive *drive = &config->drives[slot];
        buf_add_u8(out, is_writable(drive));
        buf_add_u64(out, drive->fd < 0 ? 0 : sparse_size(drive->fd));
    }
}
