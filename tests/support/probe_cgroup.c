/*
 * probe-cgroup MIB: uses that much memory in a group made as a VMM's is, and says what happened.
 * probe-cgroup keep: only makes the group.
 */
#include "base/io.h"
#include "base/process.h"
#include "sandbox/vmm/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

static void print_setting(int folder_fd, const char *name, size_t skipped)
{
    char text[128];
    io_read_setting(folder_fd, name, text, sizeof(text));
    printf("%.*s ", (int)strcspn(text + skipped, "\n"), text + skipped);
}

int main(int argc, char **argv)
{
    struct error err;
    int procs_fd, folder_fd = open("/tmp", O_PATH);
    struct cgroup_limits limits = { 2, 32 << 20, 7 };
    if (argc != 2 || cgroup_create(folder_fd, "probe", &limits, &procs_fd, &err) < 0 ||
        procs_fd < 0)
        return puts(argc == 2 ? err.message : "usage") < 0;
    if (strcmp(argv[1], "keep") == 0)
        return 0;

    pid_t pid = fork();
    if (pid == 0 && io_write(procs_fd, span_of("0")) == 0) {
        print_setting(AT_FDCWD, "/proc/self/cgroup", strlen("0::"));
        int group_fd = open("/sys/fs/cgroup/user/probe", O_PATH);
        print_setting(group_fd, "cpu.max", 0);
        print_setting(group_fd, "pids.max", 0);
        fflush(stdout);
        return mmap(NULL, strtoul(argv[1], NULL, 10) << 20, PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED;
    }
    printf("exit %d\n", process_wait(pid));
    cgroup_remove(folder_fd);
    return 0;
}
