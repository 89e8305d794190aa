/* Moves the state of a halted guest's devices between QEMU and a file. */
#pragma once

#include "sandbox/vmm/vmm.h"

int qemu_save_state(struct vmm *vmm, int state_fd, struct error *err);
int qemu_load_state(struct vmm *vmm, int state_fd, struct error *err);
