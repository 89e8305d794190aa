/*
 * The VMM has its user's uid, and holds a descriptor of an image that other sandboxes share. What
 * keeps it from writing there is the file's mode, so nothing below can change a mode, an attribute,
 * a link or a lock. Nor can it make a process or a namespace, signal another group, or connect a
 * socket. Only Firecracker can make one at all.
 */
#include "sandbox/vmm/jail.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static const char *const always[] = {
    /* Descriptors that it was given, and the files of its read-only root. */
    "read", "readv", "pread64", "preadv", "preadv2", "write", "writev", "pwrite64", "pwritev",
    "pwritev2", "lseek", "fsync", "fdatasync", "ftruncate", "close", "close_range", "dup", "dup2",
    "dup3", "open", "openat", "stat", "lstat", "fstat", "newfstatat", "statx", "statfs", "fstatfs",
    "access", "faccessat", "faccessat2", "readlink", "readlinkat", "getdents64", "getcwd",
    "recvmsg", "recvfrom", "sendmsg", "sendto", "shutdown", "getsockname", "getpeername",
    "getsockopt",
    /* Waiting. */
    "poll", "ppoll", "pselect6", "epoll_create1", "epoll_ctl", "epoll_wait", "epoll_pwait",
    "eventfd2", "pipe2", "signalfd4", "timerfd_create", "timerfd_settime", "futex", "nanosleep",
    "clock_nanosleep", "sched_yield", "restart_syscall",
    /* Memory and threads. */
    "brk", "mmap", "munmap", "mremap", "mprotect", "madvise", "msync", "membarrier", "arch_prctl",
    "set_tid_address", "set_robust_list", "rseq", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn",
    "rt_sigpending", "rt_sigtimedwait", "sigaltstack", "tgkill", "exit", "exit_group",
    /* Asking. */
    "getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "getrandom", "uname", "sysinfo",
    "clock_gettime", "clock_getres", "gettimeofday", "sched_getaffinity", "getrusage", "prlimit64",
    /* For bubblewrap to start it, and for it to add its own filter, which ends the first. */
    "execve", "seccomp"
};

/* Allowed where the argument, under the mask, has this value. */
static const struct {
    const char *name;
    unsigned argument;
    uint64_t mask, value;
} sometimes[] = {
    { "clone", 0, CLONE_THREAD, CLONE_THREAD },
    { "ioctl", 1, 0xff00, KVMIO << 8 },
    { "ioctl", 1, UINT32_MAX, FIONBIO },
    /* Any other mode could reserve space past the disk's end. */
    { "fallocate", 1, UINT32_MAX, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE },
    { "fcntl", 1, UINT32_MAX, F_DUPFD_CLOEXEC },
    { "fcntl", 1, UINT32_MAX, F_GETFD },
    { "fcntl", 1, UINT32_MAX, F_SETFD },
    { "fcntl", 1, UINT32_MAX, F_GETFL },
    { "fcntl", 1, UINT32_MAX, F_SETFL },
    { "prctl", 0, UINT32_MAX, PR_SET_NAME },
    { "prctl", 0, UINT32_MAX, PR_SET_NO_NEW_PRIVS },
    { "prctl", 0, UINT32_MAX, PR_SET_TIMERSLACK },
};

/*
 * Firecracker listens in its own folder, and keeps its devices' rings in sealed memfds. tkill is
 * how musl signals a thread.
 */
static const char *const for_firecracker[] = { "bind",         "listen",          "accept4",
                                               "memfd_create", "timerfd_gettime", "tkill" };

static int add_firecrackers(scmp_filter_ctx filter)
{
    int rc = seccomp_rule_add(
        filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 2, SCMP_A0(SCMP_CMP_EQ, AF_UNIX),
        SCMP_A1(SCMP_CMP_MASKED_EQ, ~(uint64_t)(SOCK_CLOEXEC | SOCK_NONBLOCK), SOCK_STREAM));
    if (rc == 0)
        rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                              SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, F_ADD_SEALS));
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(for_firecracker); i++)
        rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                              seccomp_syscall_resolve_name(for_firecracker[i]), 0);
    return rc;
}

static int add_rules(scmp_filter_ctx filter, bool is_firecracker)
{
    int rc = is_firecracker ? add_firecrackers(filter) : 0;
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(always); i++)
        rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(always[i]), 0);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(sometimes); i++)
        rc = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                              seccomp_syscall_resolve_name(sometimes[i].name), 1,
                              SCMP_CMP(sometimes[i].argument, SCMP_CMP_MASKED_EQ, sometimes[i].mask,
                                       sometimes[i].value));
    return rc;
}

int filter_compile(bool is_firecracker, struct error *err)
{
    auto_close int fd = memfd_create("filter", MFD_CLOEXEC);
    /* With this error, libraries fall back on the older call that is allowed. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int rc = fd < 0 || !filter ? -ENOMEM : add_rules(filter, is_firecracker);
    if (rc == 0)
        rc = seccomp_export_bpf(filter, fd);
    seccomp_release(filter);
    if (rc == 0 && lseek(fd, 0, SEEK_SET) < 0)
        rc = -errno;
    if (rc < 0)
        return fail_errno(err, rc, "cannot compile the VMM's seccomp filter");
    return take_fd(&fd);
}
