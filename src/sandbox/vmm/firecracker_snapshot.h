/* Saving and restoring a guest through Firecracker's snapshots. */
#pragma once

#include "sandbox/vmm/firecracker_state.h"

/* Before the jail starts. A version that cannot save gets no scratch files. */
int firecracker_prepare_snapshots(struct firecracker *firecracker, const struct vmm_config *config,
                                  struct error *err);

/* As the first call to its API. It leaves the guest paused. */
int firecracker_load(struct vmm *vmm, struct error *err);

/* These two are those of struct vmm_driver. The first leaves the guest paused. */
int firecracker_save_devices(struct vmm *vmm, int state_fd, struct error *err);
int firecracker_save_memory(struct vmm *vmm, struct memory_writer *writer, struct error *err);

/* For a guest that is paused. */
int firecracker_resume(struct vmm *vmm, struct error *err);
