#include "sandbox/supervisor/fingerprint.h"

#include <fcntl.h>
#include <inttypes.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* Its model, its features, and its name, which has the rate of its clock. */
static void add_cpu(struct buf *out)
{
    buf_add_str(out, "CPU=");
#ifdef __x86_64__
    static const unsigned leaves[] = { 0, 1, 7, 0x80000001, 0x80000002, 0x80000003, 0x80000004 };
    for (size_t i = 0; i < ARRAY_LEN(leaves); i++) {
        unsigned a = 0, b = 0, c = 0, d = 0;
        __get_cpuid_count(leaves[i], 0, &a, &b, &c, &d);
        /* That one says which core has answered. */
        buf_printf(out, "%x.%x.%x.%x ", a, leaves[i] == 1 ? 0 : b, c, d);
    }
#endif
    buf_add_char(out, '\0');
}

int fingerprint_take(const struct vmm_config *config, struct buf *out, struct error *err)
{
    auto_free char *program = NULL;
    int rc = vmm_driver()->locate(&program, err);
    if (rc < 0)
        return rc;

    buf_printf(out, "VMM=%s%c", vmm_driver()->name, '\0');
    fingerprint_add_file(out, "build of the VMM", AT_FDCWD, program);
    fingerprint_add_file(out, "kernel", config->kernel_fd, "");
    fingerprint_add_file(out, "agent", config->initrd_fd, "");
    fingerprint_add_file(out, "build of Cordon", AT_FDCWD, "/proc/self/exe");
    add_cpu(out);
    buf_printf(out, "accelerator=%d%c", config->has_kvm, '\0');
    buf_printf(out, "number of vCPUs=%" PRIu64 "%c", config->vcpus, '\0');
    buf_printf(out, "size of memory=%" PRIu64 "%c", config->memory_bytes, '\0');
    return out->failed ? fail_memory(err) : 0;
}
