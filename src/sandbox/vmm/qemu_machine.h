/* The hardware that QEMU gives a guest, and the kernel's command line for it. */
#pragma once

#include "base/process.h"

/* Adds the options that need no descriptor. `boots` is false for a start from a template. */
void qemu_add_machine(struct words *words, bool has_kvm, uint64_t vcpus, uint64_t memory_bytes,
                      bool boots);
