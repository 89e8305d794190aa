/* What this host can do, and the settings that say how to use it. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Whether the text of /proc/cpuinfo shows hardware virtualisation. */
bool host_cpu_virtualises(const char *cpuinfo);

/*
 * Returns 1 for KVM, or 0 for emulation with the reason in `err`. It fails if $CORDON_ACCEL is
 * unknown, or asks for KVM where there is none.
 */
int host_uses_kvm(struct error *err);

/* How long a guest may take over anything that it is asked: $CORDON_GUEST_TIMEOUT, in seconds. */
uint64_t host_patience_ms(void);

/* So many times that, from now, on the monotonic clock. */
uint64_t host_deadline_us(unsigned times);

/* Fails, naming the cause, if this build or this machine cannot run sandboxes at all. */
int host_check(struct error *err);
