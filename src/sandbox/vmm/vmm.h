/* A virtual machine monitor in its jail, and the interface that each kind of VMM fills. */
#pragma once

#include "sandbox/vmm/jail.h"

struct vmm_config {
    const char *id;
    bool has_kvm;
    uint64_t vcpus, memory_bytes;
    int cgroup_fd;
    /* The guest's first and second disks. A negative one is a blank of the largest size. */
    int image_fd, disk_fd;
    /* A cold boot has these. */
    int kernel_fd, initrd_fd;
    /* The guest's memory: to fill for a template in a cold boot, or else to start from. */
    int memory_fd;
    int state_fd; /* What save() wrote, to start from. */
};

#define MAX_DISK_BYTES (UINT64_C(1) << 40)

/* The guest's kernel is no boundary, so it skips the hardening that only costs time. */
#define GUEST_KERNEL_LINE                                                                          \
    "console=ttyS0 quiet panic=-1 oops=panic cryptomgr.notests no_timer_check init_on_alloc=0 "    \
    "hardened_usercopy=off randomize_kstack_offset=off audit=0 lsm=landlock "                      \
    "transparent_hugepage=madvise"

struct vmm;
struct handshake_texts;

enum vmm_port {
    VMM_CONTROL,
    VMM_EGRESS
};

/* A call that waits for the VMM does so for no longer than the host's patience. */
struct vmm_driver {
    const char *name;
    const char *variable; /* It may name the program. */
    bool needs_kvm;
    int (*locate)(char **program, struct error *err);
    /* Leaves the guest running, with the descriptors of `vmm` set. */
    int (*start)(struct vmm *vmm, const struct vmm_config *config, struct error *err);
    int (*set_paused)(struct vmm *vmm, bool paused, struct error *err);
    /*
     * Begins a new connection to a port that nothing is using, without waiting. It may replace the
     * port's descriptor in `vmm`. A handshake with these texts on that descriptor completes it.
     */
    int (*reconnect)(struct vmm *vmm, enum vmm_port port, struct handshake_texts *texts,
                     struct error *err);
    /* Pauses, and writes all but the memory. NULL for a VMM that has no templates. */
    int (*save)(struct vmm *vmm, int state_fd, struct error *err);
    /* For when `monitor_fd` is readable. It fails if the machine cannot go on. */
    int (*check)(struct vmm *vmm, struct error *err);
    /* Runs the VMM in the jail without a guest, and gives its version. */
    int (*probe)(struct buf *version, struct error *err);
    /* May be NULL. False if it has nothing of its own to say of this failure. */
    bool (*explain_exit)(const struct vmm *vmm, int code, struct error *err);
};

extern const struct vmm_driver qemu_driver, firecracker_driver;

/* The one that $CORDON_VMM names, or else QEMU's. vmm_check() refuses an unknown name. */
const struct vmm_driver *vmm_driver(void);

/* Fails, with each cause, if that one has no chance here. */
int vmm_check(struct error *err);

/* For --vmm. It sets the variable, so there must be no second thread yet. */
int vmm_choose(void *unused, const char *name, struct error *err);

struct vmm {
    const struct vmm_driver *driver;
    struct jail jail;
    int control_fd, egress_fd, console_fd, monitor_fd; /* None of them blocks. */
    int reset_fd;                                      /* Only with serial ports. */
    struct buf monitor_input;
    struct buf console, output; /* Only the last of each. */
};

#define NO_VMM                                                                                     \
    ((struct vmm){ .jail = NO_JAIL,                                                                \
                   .control_fd = -1,                                                               \
                   .egress_fd = -1,                                                                \
                   .console_fd = -1,                                                               \
                   .monitor_fd = -1,                                                               \
                   .reset_fd = -1 })

/* `vmm` needs vmm_free() whatever this returns. */
int vmm_start(struct vmm *vmm, const struct vmm_config *config, struct error *err);

/* Reads what the console and the VMM have written, so that neither waits. False once they end. */
bool vmm_read_output(struct vmm *vmm);

/* Waits for a cold guest's agent. */
int vmm_await_banner(struct vmm *vmm, struct error *err);

/* For a machine that has gone by itself: stops it, and replaces `err` if it can say why. */
void vmm_explain_end(struct vmm *vmm, struct error *err);

void vmm_free(struct vmm *vmm);

/* driver.c: what the drivers share. */

/* The real path of the program that the variable names, or else of the usual one. */
int vmm_locate(const char *variable, const char *usual_name, char **program, struct error *err);

/* The first line that it prints for --version, in the jail. */
int vmm_ask_version(const struct vmm_driver *driver, struct buf *version, struct error *err);

/* All that follows from the configuration. */
struct jail_plan vmm_plan(const struct vmm_config *config, const char *program,
                          const struct words *arguments);

/* Between two tries at `task`. -EPIPE if the VMM has ended, and -ETIMEDOUT after the deadline. */
int vmm_wait_to_retry(struct vmm *vmm, uint64_t us, uint64_t deadline_us, const char *task,
                      struct error *err);
