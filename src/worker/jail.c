/*
 * The worker's jail. It trusts the kernel, and nothing that runs after jail_enter() returns.
 *
 * Assume that a script takes over QuickJS. It can then talk on its socket and map memory, up to the
 * limits that the host sets from outside, and any other system call kills it. The filter goes on
 * last because it forbids the calls of every other step. Privileges go before the parent-death
 * signal is set, because changing credentials can clear it.
 */
#include "worker/jail.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* 32-bit architectures map memory under another name. */
#ifdef SYS_mmap2
#define MMAP_CALL SCMP_SYS(mmap2)
#else
#define MMAP_CALL SCMP_SYS(mmap)
#endif

#define ARGUMENT_IS(index, value)                                                                  \
    {                                                                                              \
        .arg = (index), .op = SCMP_CMP_EQ, .datum_a = (value)                                      \
    }

static const struct allowed_call {
    int number;
    unsigned condition_count;
    struct scmp_arg_cmp conditions[2];
} allowed_calls[] = {
    { SCMP_SYS(read), 1, { ARGUMENT_IS(0, WIRE_FD) } },
    { SCMP_SYS(write), 1, { ARGUMENT_IS(0, WIRE_FD) } },
    { .number = SCMP_SYS(brk) },
    { MMAP_CALL,
      2,
      { ARGUMENT_IS(2, PROT_READ | PROT_WRITE), ARGUMENT_IS(3, MAP_PRIVATE | MAP_ANONYMOUS) } },
    { SCMP_SYS(mremap), 1, { ARGUMENT_IS(3, MREMAP_MAYMOVE) } },
    { .number = SCMP_SYS(munmap) },
    { .number = SCMP_SYS(exit_group) },
#ifdef CORDON_SANITIZE
    /* For AddressSanitizer's own allocator. That build is never installed. */
    { .number = MMAP_CALL },
    { .number = SCMP_SYS(madvise) },
    { .number = SCMP_SYS(sigaltstack) },
#endif
};

static struct sock_filter instructions[128];
static struct sock_fprog filter = { .filter = instructions };

static int filter_export(scmp_filter_ctx rules)
{
    for (size_t i = 0; i < ARRAY_LEN(allowed_calls); i++) {
        const struct allowed_call *call = &allowed_calls[i];
        int rc = seccomp_rule_add_array(rules, SCMP_ACT_ALLOW, call->number, call->condition_count,
                                        call->conditions);
        if (rc < 0)
            return rc;
    }
    auto_close int fd = memfd_create("filter", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    int rc = seccomp_attr_set(rules, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    if (rc < 0)
        return rc;
    rc = seccomp_export_bpf(rules, fd);
    if (rc < 0)
        return rc;

    ssize_t len = pread(fd, instructions, sizeof(instructions), 0);
    if (len <= 0 || (size_t)len == sizeof(instructions))
        return -E2BIG;
    filter.len = (unsigned short)((size_t)len / sizeof(instructions[0]));
    return 0;
}

static int filter_compile(void)
{
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_KILL_PROCESS);
    int rc = rules ? filter_export(rules) : -ENOSYS;
    seccomp_release(rules);
    errno = -rc;
    return rc;
}

enum jail_step jail_prepare(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
    if (chdir("/") < 0 || syscall(SYS_capset, &header, none) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return JAIL_PRIVILEGES;

    /* The limit alone does not stop a core pattern that pipes to a program. */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return JAIL_CORE_DUMPS;

    return filter_compile() < 0 ? JAIL_SECCOMP : JAIL_READY;
}

enum jail_step jail_enter(int socket_fd, pid_t zygote)
{
    if (dup2(socket_fd, WIRE_FD) < 0)
        _exit(1); /* WIRE_FD is still the zygote's, so there is nowhere to report this. */
    if (close_range(0, WIRE_FD - 1, 0) < 0 || close_range(WIRE_FD + 1, ~0U, 0) < 0)
        return JAIL_DESCRIPTORS;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 || getppid() != zygote)
        return JAIL_PARENT;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter, 0, 0) < 0)
        return JAIL_SECCOMP;
    return JAIL_READY;
}
