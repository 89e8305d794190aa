/* A memory image is used once. It is removed before its guest runs, since the disk then changes. */
#include "blobs/memory_images.h"
#include "sandbox/supervisor/boot.h"
#include "sandbox/supervisor/drives.h"
#include "sandbox/supervisor/pausing.h"
#include "sandbox/supervisor/suspension.h"

#include <errno.h>
#include <fcntl.h>

static int open_own_image(const struct paths *paths)
{
    return openat(paths->memory_fd, supervisor.id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int wake_give_up(const struct paths *paths, struct error *err)
{
    auto_close int folder_fd = open_own_image(paths);
    if (folder_fd < 0 && errno == ENOENT)
        return 0;

    struct port_list ports;
    port_list_take(folder_fd, &ports);
    for (const struct listed_port *port = ports.ports; port < ports.ports + ports.count; port++) {
        struct error trouble;
        if (ports_adopt(port, &trouble) < 0)
            boot_add_notice(trouble.message);
    }
    return memory_image_remove(paths, supervisor.id, err);
}

int wake_machine(const struct paths *paths, struct error *err)
{
    if (!memory_image_exists(paths, supervisor.id))
        return 0;

    auto_close int folder_fd = open_own_image(paths);
    auto_with(saved_machine_close) struct saved_machine saved = NO_SAVED_MACHINE;
    int rc = saved_machine_open(folder_fd, supervisor.boot.tenant, &saved, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf disks = { 0 };
    drives_describe(&disks);
    int is_own = memory_image_check_disks(paths, supervisor.id, &disks, err);
    if (is_own < 0)
        return is_own;

    pausing_offer_base(&saved.memory);
    rc = suspension_load(&saved, err);
    if (rc == 0)
        rc = wake_give_up(paths, err);
    if (rc == 0)
        rc = suspension_restore(&saved, !is_own, err);
    return rc < 0 ? rc : 1;
}
