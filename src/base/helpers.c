#include "base/helpers.h"

#include "base/locate.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

static const char *const names[HELPER_COUNT] = {
    [HELPER_WORKER] = "cordon-worker",
    [HELPER_REAPER] = "cordon-reaper",
    [HELPER_LINK] = "cordon-link",
    [HELPER_HTTP] = "cordon-http",
    [HELPER_SUPERVISOR] = "cordon-supervisor",
    [HELPER_GATEWAY] = "cordon-gateway",
    [HELPER_SERVICE] = "cordon-service",
    [HELPER_KERNEL] = "cordon-kernel",
    [HELPER_INITRD] = "cordon-initrd",
};

struct held_file {
    int fd;
    dev_t device;
    ino_t inode;
    struct held_file *replaced; /* Another thread may still be reading it. */
    char path[];
};

/* No lock, because an application may fork while another of its threads is in here. */
static struct held_file *_Atomic held[HELPER_COUNT];

/* An application may close every descriptor, as a daemon does, and use the number again. */
static bool is_still_open(const struct held_file *file)
{
    struct stat info;
    return file && fstat(file->fd, &info) == 0 && info.st_dev == file->device &&
           info.st_ino == file->inode;
}

/* Returns the descriptor that is held afterwards, which is a copy of `fd` or another thread's. */
static int hold(enum helper helper, struct held_file *replaced, int fd, const char *path)
{
    struct stat info;
    auto_close int copy = fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_HELPER_FD);
    if (copy < 0 || fstat(copy, &info) < 0)
        return -errno;

    size_t path_size = strlen(path) + 1;
    struct held_file *file = malloc(sizeof(*file) + path_size);
    if (!file)
        return -ENOMEM;
    *file = (struct held_file){ copy, info.st_dev, info.st_ino, replaced };
    memcpy(file->path, path, path_size);
    if (atomic_compare_exchange_strong(&held[helper], &replaced, file))
        return take_fd(&copy);
    free(file);
    return replaced->fd;
}

int helper_fd(enum helper helper, struct error *err)
{
    struct held_file *file = held[helper];
    if (is_still_open(file))
        return file->fd;

    auto_free char *path = NULL;
    int rc = locate_helper(names[helper], &path, err);
    if (rc < 0)
        return rc;

    auto_close int fd = open(path, O_PATH | O_CLOEXEC);
    rc = fd < 0 ? -errno : hold(helper, file, fd, path);
    return rc < 0 ? fail_errno(err, rc, "cannot open %s", path) : rc;
}

void helpers_hold(void)
{
    /* Whoever needs one that is missing is told so then. */
    struct error ignored;
    for (enum helper helper = 0; helper < HELPER_COUNT; helper++)
        helper_fd(helper, &ignored);
}

void helper_inherit(enum helper helper, int fd)
{
    struct stat info;
    if (fstat(fd, &info) < 0 || !S_ISREG(info.st_mode))
        return;
    hold(helper, held[helper], fd, names[helper]);
    close(fd);
}

const char *helper_path(enum helper helper)
{
    const struct held_file *file = held[helper];
    return file ? file->path : names[helper];
}

int helper_open(enum helper helper, struct error *err)
{
    int held_fd = helper_fd(helper, err);
    if (held_fd < 0)
        return held_fd;

    int fd = open(own_fd_path(held_fd).text, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno(err, -errno, "cannot open %s", helper_path(helper)) : fd;
}

pid_t helper_spawn(enum helper helper, struct launch launch, struct error *err)
{
    launch.program_fd = helper_fd(helper, err);
    if (launch.program_fd < 0)
        return launch.program_fd;
    launch.path = helper_path(helper);
    return process_spawn(&launch, err);
}

struct own_fd_path own_fd_path(int fd)
{
    struct own_fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}
