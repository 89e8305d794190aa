/* The files that Firecracker opens again by their descriptors' paths: its drives above all. */
#pragma once

#include "sandbox/vmm/vmm.h"

/*
 * Root's VMM is nobody, so a file's mode must allow others. Its folder stays closed to them. A file
 * that is only read stays readable, since another VMM may be about to open it.
 */
int firecracker_let_read(int fd, const char *name, struct error *err);
int firecracker_unlock_drives(const struct vmm_config *config, struct error *err);

/* Takes the right to write back, once Firecracker has opened them or has failed. */
int firecracker_lock_drives(const struct vmm_config *config, struct error *err);

int firecracker_add_drives(struct vmm *vmm, const struct vmm_config *config, struct error *err);

/* What a guest has learnt about its drives, and a snapshot cannot change. */
void firecracker_describe_drives(const struct vmm_config *config, struct buf *out);
