/* What a supervisor reports of its machine, to its clients and to the service. */
#pragma once

#include "base/reader.h"

/* Ends the reason of a stop at which the guest did not write its files. */
#define LOST_WRITES_NOTE " (files that were not synced may be lost)"
/* It ends the failure that a pause gives to each client. */
#define PAUSED_NOTE ": its commands go on when it wakes"

/* As the host counts them, so a guest can understate none. The first two are the VMM's. */
struct usage {
    uint64_t cpu_ms, peak_memory_bytes;
    uint64_t ingress_bytes, egress_bytes;
};

static inline void usage_encode(struct buf *out, const struct usage *usage)
{
    buf_add_u64(out, usage->cpu_ms);
    buf_add_u64(out, usage->peak_memory_bytes);
    buf_add_u64(out, usage->ingress_bytes);
    buf_add_u64(out, usage->egress_bytes);
}

static inline bool usage_decode(struct reader *in, struct usage *out)
{
    return read_u64(in, &out->cpu_ms) && read_u64(in, &out->peak_memory_bytes) &&
           read_u64(in, &out->ingress_bytes) && read_u64(in, &out->egress_bytes);
}

enum {
    /* For why a machine has booted from its files, and not from its saved memory. */
    MEMORY_LOSS_SIZE = 256
};
