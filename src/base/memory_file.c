#include "base/memory_file.h"

#include "base/io.h"

#include <errno.h>
#include <sys/mman.h>

int memory_file_of(const char *name, struct span bytes)
{
    auto_close int fd = memfd_create(name, MFD_CLOEXEC);
    int rc = fd < 0 ? -errno : io_write(fd, bytes);
    if (rc < 0)
        return rc;

    lseek(fd, 0, SEEK_SET);
    return take_fd(&fd);
}
