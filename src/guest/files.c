/* One file or folder at a time, for the server's routes. */
#include "base/folder.h"
#include "base/io.h"
#include "guest/task.h"

#include <fcntl.h>
#include <sys/stat.h>

int file_print(const char *path, struct error *err)
{
    static char bytes[MAX_OUTPUT_BYTES];
    struct stat info;
    auto_close int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0)
        return fail_errno(err, errno == ENOTDIR ? -ENOENT : -errno, "cannot read %.300s", path);
    if (!S_ISREG(info.st_mode))
        return fail(err, -EINVAL, "%.300s is not a regular file", path);
    for (;;) {
        ssize_t count = read(fd, bytes, sizeof(bytes));
        int rc =
            count < 0 ? -errno : io_write(STDOUT_FILENO, (struct span){ bytes, (size_t)count });
        if (rc < 0 || !count)
            return rc ? fail_errno(err, rc, "cannot read %.300s", path) : 0;
    }
}

int folder_make(const char *path, bool makes_parents, struct error *err)
{
    struct stat info;
    int rc = makes_parents ? folder_create_parents(path, 0755) : 0;
    if (rc == 0 && mkdir(path, 0755) < 0)
        rc = -errno;
    if (rc == 0 ||
        (rc == -EEXIST && makes_parents && stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        return 0;
    return fail_errno(err, rc, "cannot create %.300s", path);
}
