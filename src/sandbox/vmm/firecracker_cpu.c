#include "sandbox/vmm/firecracker_cpu.h"

/* Firecracker itself clears PDCM and leaf 0xa, which are Intel's counters. */
static const struct {
    uint32_t leaf;
    const char *name;
    uint32_t cleared;
} masks[] = {
    { 0x1, "ecx", 1u << 5 },                              /* vmx */
    { 0x80000001, "ecx", 1u << 2 | 1u << 23 | 1u << 24 }, /* svm, perfctr_core, perfctr_nb */
    { LEAF_AMD_PERFMON, "eax", UINT32_MAX },              /* perfmon_v2, and its branch records */
};

/* The highest bit comes first, and an x leaves a bit as it is. */
static void add_bitmap(struct buf *body, uint32_t cleared)
{
    buf_add_str(body, "\"0b");
    for (uint32_t bit = 1u << 31; bit; bit >>= 1)
        buf_add_char(body, cleared & bit ? '0' : 'x');
    buf_add_char(body, '"');
}

void firecracker_add_cpu_config(struct buf *body, bool has_amd_perfmon)
{
    buf_add_str(body, "{\"cpuid_modifiers\":[");
    for (size_t i = 0; i < ARRAY_LEN(masks); i++) {
        if (masks[i].leaf == LEAF_AMD_PERFMON && !has_amd_perfmon)
            continue;
        buf_printf(body,
                   "%s{\"leaf\":\"0x%x\",\"subleaf\":\"0x0\",\"flags\":0,"
                   "\"modifiers\":[{\"register\":\"%s\",\"bitmap\":",
                   i ? "," : "", masks[i].leaf, masks[i].name);
        add_bitmap(body, masks[i].cleared);
        buf_add_str(body, "}]}");
    }
    buf_add_str(body, "]}");
}
