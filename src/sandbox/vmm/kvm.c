#include "sandbox/vmm/kvm.h"

#include "base/process.h"
#include "sandbox/vmm/user.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

static int try_open(const char *device)
{
    auto_close int fd = open(device, O_RDWR | O_CLOEXEC);
    return fd < 0 ? -errno : 0;
}

/* In a child, because there is no way back from that user. Its exit code is an errno. */
static int try_open_as_vmm(const char *device)
{
    pid_t pid = fork();
    if (pid < 0)
        return -errno;
    if (pid == 0) {
        int rc = vmm_user_become(device);
        if (rc == 0)
            rc = try_open(device);
        _exit(-rc);
    }
    int code = process_wait(pid);
    return code < 0 ? code : -code;
}

int kvm_check_access(const char *device, struct error *err)
{
    int rc = geteuid() == 0 ? try_open_as_vmm(device) : try_open(device);
    if (rc < 0)
        return fail_errno(err, rc, "the user %s cannot open %s", vmm_user_name().text, device);
    return 0;
}

#ifdef __x86_64__

enum {
    /* The kernel's KVM_MAX_CPUID_ENTRIES. */
    MAX_LEAVES = 256
};

int kvm_offers_leaf(const char *device, uint32_t leaf, struct error *err)
{
    auto_free struct kvm_cpuid2 *offered =
        calloc(1, sizeof(*offered) + MAX_LEAVES * sizeof(offered->entries[0]));
    if (!offered)
        return fail_memory(err);

    offered->nent = MAX_LEAVES;
    auto_close int fd = open(device, O_RDWR | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, KVM_GET_SUPPORTED_CPUID, offered) < 0)
        return fail_errno(err, -errno, "cannot ask %s for its CPU features", device);
    for (uint32_t i = 0; i < offered->nent; i++)
        if (offered->entries[i].function == leaf)
            return 1;
    return 0;
}

#else

int kvm_offers_leaf(const char *device, uint32_t leaf, struct error *err)
{
    return fail(err, -ENOTSUP, "sandboxes need x86-64");
}

#endif
