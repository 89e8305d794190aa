/* The user that a VMM runs as: this process's own, or nobody in place of root. */
#pragma once

struct user_name {
    char text[64];
};

struct user_name vmm_user_name(void);

/*
 * For a child that has just been forked. Root's VMM has no group but that of `kvm_device`, which
 * may be NULL, and never root's. Returns a negative errno.
 */
int vmm_user_become(const char *kvm_device);
