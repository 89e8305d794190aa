#include "guest/cgroup.h"

#include "base/folder.h"
#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#define GROUPS "/sys/fs/cgroup"
#define PREFIX "command-"

enum {
    MEMORY_BYTES_FOR_EACH_TASK = 512 * 1024
};

struct cgroup_path {
    char text[48];
};

static struct cgroup_path path_of(uint32_t id)
{
    struct cgroup_path path;
    snprintf(path.text, sizeof(path.text), GROUPS "/" PREFIX "%u", id);
    return path;
}

int cgroup_create(uint32_t id)
{
    struct cgroup_path path = path_of(id);
    struct sysinfo system;
    if (mkdir(path.text, 0755) < 0 || sysinfo(&system) < 0)
        return errno == EEXIST ? 0 : -errno;
    auto_close int fd = open(path.text, O_PATH | O_CLOEXEC);
    return io_write_setting(fd, "pids.max", "%lu", system.totalram / MEMORY_BYTES_FOR_EACH_TASK);
}

pid_t cgroup_fork(uint32_t id)
{
    int rc = cgroup_create(id);
    if (rc < 0)
        return rc;
    auto_close int fd = open(path_of(id).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct clone_args args = { .flags = CLONE_INTO_CGROUP,
                               .exit_signal = SIGCHLD,
                               .cgroup = (unsigned)fd };
    long pid = syscall(SYS_clone3, &args, sizeof(args));
    return pid < 0 ? -errno : (pid_t)pid;
}

void cgroup_kill(uint32_t id)
{
    auto_close int fd = open(path_of(id).text, O_PATH | O_CLOEXEC);
    io_write_setting(fd, "cgroup.kill", "1");
}

void cgroups_set_frozen(bool is_frozen)
{
    auto_listing DIR *groups = folder_list(AT_FDCWD, GROUPS);
    for (const struct dirent *entry; groups && (entry = readdir(groups));) {
        if (entry->d_type != DT_DIR || entry->d_name[0] == '.')
            continue;
        auto_close int fd = openat(dirfd(groups), entry->d_name, O_PATH | O_CLOEXEC);
        io_write_setting(fd, "cgroup.freeze", "%d", is_frozen);
    }
}

uint64_t cgroup_count_oom_kills(uint32_t id)
{
    auto_close int fd = open(path_of(id).text, O_PATH | O_CLOEXEC);
    return io_read_counter(fd, "memory.events", "\noom_kill ");
}

void cgroups_remove_empty(bool (*is_needed)(uint32_t id))
{
    auto_listing DIR *groups = folder_list(AT_FDCWD, GROUPS);
    for (const char *name; (name = folder_next(groups));)
        if (span_starts(span_of(name), PREFIX) &&
            !is_needed((uint32_t)strtoul(name + strlen(PREFIX), NULL, 10)))
            unlinkat(dirfd(groups), name, AT_REMOVEDIR);
}
