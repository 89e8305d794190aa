/* Starts each jailed program as a sandbox would, to find out whether this host lets it run. */
#pragma once

#include "sandbox/vmm/vmm.h"

/* cordon-supervisor PROBE_FLAG prints what the `probe` of $CORDON_VMM's driver says. */
#define PROBE_FLAG "--probe"

/* The driver's `probe`, but in a supervisor, whose AppArmor profile is the one that counts. */
int probe_vmm(const struct vmm_driver *driver, struct buf *version, struct error *err);

/* Succeeds once a gateway has entered its jail and applied a policy. It sends no packet. */
int probe_gateway(struct error *err);
