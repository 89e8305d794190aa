#include "sandbox/vmm/qemu_machine.h"

#include "base/time.h"
#include "sandbox/vmm/vmm.h"

#include <inttypes.h>

#define KERNEL_LINE GUEST_KERNEL_LINE " reboot=t"

/*
 * Random addresses and retpolines defeat the emulator's caches: the first slows exec sixfold. The
 * variable is for the agent, whose memcpy() would otherwise use instructions that are slow here.
 */
#define EMULATED_LINE                                                                              \
    " norandmaps mitigations=off GLIBC_TUNABLES=glibc.cpu.hwcaps=-SSSE3 tsc=reliable "             \
    "tsc_early_khz="

/* x86-64-v2, which many wheels need. Without arat an idle guest takes 5% of a core. */
#define EMULATED_CPU "qemu64,+arat,+ssse3,+sse4.1,+sse4.2,+popcnt"

/*
 * Nested virtualisation and the performance counters are more of the host's kernel for a guest to
 * attack. pmu=off hides Intel's counters and AMD's newest, and AMD's others are features.
 */
#define KVM_CPU "host,vmx=off,svm=off,pmu=off,perfctr-core=off,perfctr-nb=off"

enum {
    MEASURE_US = 20000
};

static uint64_t read_tsc(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* The counter and the clock at one moment: the closest pair of a few, in case of a preemption. */
static void sample_tsc(uint64_t *ticks, uint64_t *ns)
{
    uint64_t closest = UINT64_MAX;
    for (int i = 0; i < 8; i++) {
        struct timespec now;
        uint64_t before = read_tsc();
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t gap = read_tsc() - before;
        if (gap < closest) {
            closest = gap;
            *ticks = before + gap / 2;
            *ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
        }
    }
}

/* An emulated guest reads the host's counter, and hangs if it has to find the rate by itself. */
static uint64_t measure_tsc_khz(void)
{
    uint64_t ticks[2] = { 0 }, ns[2] = { 0 };
    sample_tsc(&ticks[0], &ns[0]);
    usleep(MEASURE_US);
    sample_tsc(&ticks[1], &ns[1]);
    return (uint64_t)((double)(ticks[1] - ticks[0]) * 1e6 / (double)(ns[1] - ns[0]));
}

void qemu_add_machine(struct words *words, bool has_kvm, uint64_t vcpus, uint64_t memory_bytes,
                      bool boots)
{
    words_add_all(words, "-nodefaults -no-user-config -display none -no-reboot "
                         "-M microvm,acpi=on,pit=on,pic=on,rtc=on,mem-merge=off "
                         "-global virtio-mmio.force-legacy=false");
    words_add_all(words, has_kvm ? "-accel kvm -cpu " KVM_CPU
                                 : "-accel tcg,tb-size=128 -cpu " EMULATED_CPU);
    words_add(words, "-smp");
    words_add(words, "%" PRIu64, vcpus);
    words_add(words, "-m");
    words_add(words, "%" PRIu64 "B", memory_bytes);
    if (!boots)
        return;
    words_add(words, "-append");
    if (has_kvm)
        words_add(words, KERNEL_LINE);
    else
        words_add(words, KERNEL_LINE EMULATED_LINE "%" PRIu64, measure_tsc_khz());
}
