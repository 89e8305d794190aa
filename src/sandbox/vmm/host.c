#include "sandbox/vmm/host.h"

#include "base/helpers.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/vmm/kvm.h"
#include "sandbox/vmm/vmm.h"

#include <fcntl.h>
#include <sys/utsname.h>

enum {
    DEFAULT_PATIENCE_SECONDS = 60,
    MAX_PATIENCE_SECONDS = 86400
};

bool host_cpu_virtualises(const char *cpuinfo)
{
    const char *line = strstr(cpuinfo, "\nflags");
    auto_free char *flags = line ? strndup(line + 1, strcspn(line + 1, "\n")) : NULL;
    return flags && (text_among(span_of("vmx"), flags) || text_among(span_of("svm"), flags));
}

/* The flag comes first: without it, /dev/kvm may be a paravirtual one that runs no stock kernel. */
static bool has_kvm(struct error *why)
{
    char cpuinfo[8192];
    io_read_setting(AT_FDCWD, "/proc/cpuinfo", cpuinfo, sizeof(cpuinfo));
    if (!host_cpu_virtualises(cpuinfo)) {
        error_format(why, 0, "the CPU has neither vmx nor svm");
        return false;
    }
    return kvm_check_access(KVM_DEVICE, why) == 0;
}

int host_uses_kvm(struct error *err)
{
    const char *choice = setting("CORDON_ACCEL") ?: "auto";
    if (!text_among(span_of(choice), "auto kvm tcg"))
        return fail(err, ERR_INVALID, "CORDON_ACCEL must be auto, kvm or tcg");
    if (strcmp(choice, "tcg") == 0) {
        error_format(err, 0, "CORDON_ACCEL is tcg");
        return 0;
    }
    if (has_kvm(err))
        return 1;
    return strcmp(choice, "kvm") ? 0
                                 : fail(err, -ENODEV, "CORDON_ACCEL is kvm, but %s", err->message);
}

/* Zero if the setting is wrong. */
uint64_t host_patience_ms(void)
{
    const char *text = setting("CORDON_GUEST_TIMEOUT");
    char *end = "";
    uint64_t seconds = text ? strtoull(text, &end, 10) : DEFAULT_PATIENCE_SECONDS;
    return *end || seconds > MAX_PATIENCE_SECONDS ? 0 : seconds * 1000;
}

uint64_t host_deadline_us(unsigned times)
{
    return monotonic_us() + times * host_patience_ms() * 1000;
}

int host_check(struct error *err)
{
    struct utsname system = { 0 };
    if (uname(&system) < 0 || strcmp(system.machine, "x86_64") != 0)
        return fail(err, -ENOTSUP, "sandboxes need x86-64, and this is %s", system.machine);
    if (!host_patience_ms())
        return fail(err, ERR_INVALID,
                    "CORDON_GUEST_TIMEOUT must be a whole number of seconds, from 1 to %d",
                    MAX_PATIENCE_SECONDS);
    int rc = helper_fd(HELPER_KERNEL, err);
    if (rc < 0)
        return fail(err, rc, "this Cordon was built without a guest kernel: %s", err->message);
    rc = host_uses_kvm(err);
    return rc < 0 ? rc : vmm_check(err);
}
