/* What Firecracker is to hide of the host's CPU: nested virtualisation and performance counters. */
#pragma once

#include "base/buf.h"

/* AMD's newer counters. Firecracker refuses to boot if it is to change a leaf that KVM lacks. */
#define LEAF_AMD_PERFMON 0x80000022u

/* Adds the body of PUT /cpu-config. */
void firecracker_add_cpu_config(struct buf *body, bool has_amd_perfmon);
