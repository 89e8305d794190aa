/* KVM's device, as a VMM will find it. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define KVM_DEVICE "/dev/kvm"

/* Fails, and names the user, unless the user that a VMM runs as can open the device. */
int kvm_check_access(const char *device, struct error *err);

/* Returns 1 if KVM gives its guests this leaf of CPUID, or else 0. */
int kvm_offers_leaf(const char *device, uint32_t leaf, struct error *err);
