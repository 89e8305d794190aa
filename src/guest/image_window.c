/* The device mapper puts each extent in its place, and fills each hole from the window's zeros. */
#include "guest/image_window.h"

#include "guest/machine.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/dm-ioctl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define WINDOW_DEVICE "/dev/pmem0"

enum {
    SECTOR_BYTES = 512,
    /* Its driver probes it a moment after it has loaded. */
    PROBE_TRIES = 5000,
    PROBE_WAIT_US = 1000
};

struct mapper_table {
    struct buf bytes; /* A struct dm_ioctl, and then the targets. */
    uint32_t target_count;
    uint64_t end;
    dev_t window;
};

int image_window_prepare(struct error *err)
{
    if (access("/sys/devices/platform/e820_pmem", F_OK) < 0)
        return 0;

    int rc = machine_load_modules("/modules/window", err);
    for (int i = 0; rc == 0 && i < PROBE_TRIES && access(WINDOW_DEVICE, F_OK) < 0; i++)
        usleep(PROBE_WAIT_US);

    /* A write there would end the machine. */
    auto_close int fd = open(WINDOW_DEVICE, O_RDONLY | O_CLOEXEC);
    ioctl(fd, BLKROSET, &(int){ 1 });
    return rc;
}

static void add_target(struct mapper_table *table, uint64_t len, uint64_t window_offset)
{
    struct {
        struct dm_target_spec spec;
        char parameters[48];
    } target = { { table->end / SECTOR_BYTES, len / SECTOR_BYTES, .next = sizeof(target),
                   .target_type = "linear" } };
    snprintf(target.parameters, sizeof(target.parameters), "%u:%u %" PRIu64, major(table->window),
             minor(table->window), window_offset / SECTOR_BYTES);
    buf_add(&table->bytes, &target, sizeof(target));
    table->target_count++;
    table->end += len;
}

static void add_zeros(struct mapper_table *table, uint64_t end, uint64_t zero_bytes)
{
    while (table->end < end)
        add_target(table, MIN(end - table->end, zero_bytes), 0);
}

static bool add_targets(struct mapper_table *table, struct reader *in)
{
    uint64_t size_bytes, zero_bytes, image_bytes;
    uint32_t count;
    if (!read_u64(in, &size_bytes) || !read_u64(in, &zero_bytes) || !read_u64(in, &image_bytes) ||
        !read_u32(in, &count) || !zero_bytes)
        return false;

    uint64_t window_offset = zero_bytes;
    for (uint64_t offset, len; count--; window_offset += len) {
        if (!read_u64(in, &offset) || !read_u64(in, &len))
            return false;
        add_zeros(table, offset, zero_bytes);
        add_target(table, len, window_offset);
    }
    add_zeros(table, image_bytes, zero_bytes);
    return !table->bytes.failed;
}

bool image_window_assemble(struct reader *in)
{
    const struct dm_ioctl head = { .version = { DM_VERSION_MAJOR },
                                   .data_size = sizeof(head),
                                   .data_start = sizeof(head),
                                   .flags = DM_READONLY_FLAG,
                                   .name = "image" };
    struct stat window;
    if (stat(WINDOW_DEVICE, &window) < 0)
        return false;

    struct mapper_table table = { .window = window.st_rdev };
    buf_add(&table.bytes, &head, sizeof(head));
    bool is_whole = add_targets(&table, in);
    auto_buf struct buf bytes = table.bytes;
    if (!is_whole)
        return false;

    struct dm_ioctl create = head, resume = head, *load = buf_items(&bytes, struct dm_ioctl);
    load->data_size = (uint32_t)bytes.len;
    load->target_count = table.target_count;
    auto_close int fd = open("/dev/mapper/control", O_RDWR | O_CLOEXEC);
    return ioctl(fd, DM_DEV_CREATE, &create) == 0 && ioctl(fd, DM_TABLE_LOAD, load) == 0 &&
           ioctl(fd, DM_DEV_SUSPEND, &resume) == 0;
}
