/*
 * Assume that a guest or a server has taken the gateway over. It then has this sandbox's secrets
 * and the host's network, and must get nothing more: no file but a read-only /etc/hosts, no
 * program, no Unix socket, no listening port, and no way to touch another process.
 *
 * It jails itself, after it has loaded its libraries and read the trust roots, so the jail needs to
 * hold neither. It does so before it is given a secret or reads a byte of the guest's. Root becomes
 * nobody first: a user namespace that root makes still owns root's files.
 */
#include "gateway/jail.h"

#include "base/apparmor.h"
#include "base/io.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
    NOBODY = 65534,
    MAX_OPEN_FILES = 4096,
    /* Limits the size of the file that its standard error goes to. */
    MAX_FILE_BYTES = 64 * 1024
};

static const char *const always[] = {
    /* Its descriptors, and the hosts file. */
    "read", "readv", "write", "writev", "close", "lseek", "openat", "fstat", "newfstatat",
    "connect", "shutdown", "sendto", "recvfrom", "getsockopt", "setsockopt", "getsockname",
    /* Waiting. */
    "poll", "epoll_ctl", "epoll_wait", "epoll_pwait", "futex", "restart_syscall",
    /* Memory. */
    "brk", "munmap", "mremap", "madvise",
    /* Ids, random bytes, the time, signals and exit. */
    "getpid", "gettid", "getrandom", "clock_gettime", "gettimeofday", "time", "rt_sigprocmask",
    "rt_sigreturn", "sigaltstack", "exit", "exit_group"
};

#define IS(argument, value)                                                                        \
    {                                                                                              \
        argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value                                            \
    }
#define IS_TYPE(type)                                                                              \
    {                                                                                              \
        1, SCMP_CMP_MASKED_EQ, 0xf, type                                                           \
    }
#define NOT_EXECUTABLE                                                                             \
    {                                                                                              \
        2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0                                                        \
    }

static const struct {
    const char *name;
    unsigned count;
    struct scmp_arg_cmp conditions[3];
} sometimes[] = {
    { "socket", 3, { IS(0, AF_INET), IS_TYPE(SOCK_STREAM), IS(2, 0) } },
    { "socket", 3, { IS(0, AF_INET6), IS_TYPE(SOCK_STREAM), IS(2, 0) } },
    { "socket", 3, { IS(0, AF_INET), IS_TYPE(SOCK_DGRAM), IS(2, 0) } },
    { "socket", 3, { IS(0, AF_INET6), IS_TYPE(SOCK_DGRAM), IS(2, 0) } },
    { "mmap", 1, { NOT_EXECUTABLE } },
    { "mprotect", 1, { NOT_EXECUTABLE } },
    { "fcntl", 1, { IS(1, F_SETFD) } },
    { "fcntl", 1, { IS(1, F_GETFL) } },
    { "fcntl", 1, { IS(1, F_SETFL) } },
};

static int load_filter(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int rc =
        filter ? seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) : -ENOMEM;
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(always); i++)
        rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(always[i]), 0);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(sometimes); i++)
        rc = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW,
                                    seccomp_syscall_resolve_name(sometimes[i].name),
                                    sometimes[i].count, sometimes[i].conditions);
    if (rc == 0)
        rc = seccomp_load(filter);
    seccomp_release(filter);
    return rc;
}

static int enter_namespaces(void)
{
    if (geteuid() == 0 && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0))
        return -errno;
    unsigned uid = geteuid(), gid = getegid();
    /* Only a process that can be dumped owns its files in /proc. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0 ||
        unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return -errno;

    int rc = io_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny");
    if (rc < 0)
        return rc;
    rc = io_write_setting(AT_FDCWD, "/proc/self/uid_map", "%d %u 1", NOBODY, uid);
    if (rc < 0)
        return rc;
    return io_write_setting(AT_FDCWD, "/proc/self/gid_map", "%d %u 1", NOBODY, gid);
}

/* The new root is made on /proc, which is sure to exist and to hold no part of /etc. */
static int enter_empty_root(void)
{
    struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC |
                                                MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV };
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", "/proc", "tmpfs", 0, "size=4k,mode=755") < 0 || chdir("/proc") < 0 ||
        mkdir("etc", 0755) < 0 || mknod("etc/hosts", S_IFREG | 0444, 0) < 0 ||
        (mount("/etc/hosts", "etc/hosts", NULL, MS_BIND, NULL) < 0 && errno != ENOENT) ||
        syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof(read_only)) < 0)
        return -errno;
    return 0;
}

static int give_up_privileges(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
    struct rlimit files = { 0 };
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max = MIN(files.rlim_max, (rlim_t)MAX_OPEN_FILES);
    /* A change of user has cleared the signal. If the supervisor died since, its socket says so. */
    if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setrlimit(RLIMIT_NOFILE, &files) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MAX_FILE_BYTES, MAX_FILE_BYTES }) < 0)
        return -errno;
    return 0;
}

int jail_enter(struct error *err)
{
    static const struct {
        int (*run)(void);
        const char *what;
    } steps[] = {
        { enter_namespaces, "user namespace" },
        { enter_empty_root, "root folder" },
        { give_up_privileges, "limits" },
        { load_filter, "seccomp filter" },
    };
    io_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    /* Now, while /proc is in sight. */
    bool is_restricted = apparmor_restricts_namespaces();
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        int rc = steps[i].run();
        if (is_restricted && (rc == -EPERM || rc == -EACCES))
            return fail(err, rc, "cannot set up the jail's %s: %s. " APPARMOR_ADVICE, steps[i].what,
                        strerror(-rc));
        if (rc < 0)
            return fail_errno(err, rc, "cannot set up the jail's %s", steps[i].what);
    }
    return 0;
}
