/* A virtual machine monitor in its jail, and the interface that each kind of VMM fills. */
#pragma once

#include "sandbox/vmm/image_window.h"
#include "sandbox/vmm/jail.h"
#include "sandbox/vmm/saved_memory.h"

/* One that has no file is a blank of the largest size. */
struct vmm_drive {
    int fd;
    int base_fd; /* Unless negative, `fd` is a layer over this: see blobs/layers.h. */
    bool is_read_only;
};

#define NO_DRIVE ((struct vmm_drive){ -1, -1 })

/* In the order in which the guest finds them. */
enum drive_slot {
    DRIVE_IMAGE,
    DRIVE_DISK,
    DRIVE_FIRST_VOLUME,
    DRIVE_COUNT = DRIVE_FIRST_VOLUME + MAX_MOUNTS
};

struct vmm_config {
    const char *id;
    bool has_kvm;
    uint64_t vcpus, memory_bytes;
    int cgroup_fd;
    struct vmm_drive drives[DRIVE_COUNT];
    struct image_window window;
    /* A cold boot has these. */
    int kernel_fd, initrd_fd;
    /* Any other start has these two, from save_memory() and save_devices(). */
    const struct saved_memory *memory;
    int state_fd;
};

/* The size of the memory that is saved, which is whole chunks, and has room for the window. */
uint64_t vmm_memory_span(const struct vmm_config *config);

/* What a VMM leaves to its devices, among the addresses of the guest's memory. */
#define GUEST_ADDRESS_GAP_BYTES (UINT64_C(1) << 30)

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
    /* Whether it takes a disk that is a layer, and a saved memory that has a base. */
    bool has_layers;
    bool has_windows;
    bool save_resets_ports; /* Also in the guest that goes on. */
    bool has_templates; /* Whether a guest that was saved with blank drives can get real ones. */
    int (*locate)(char **program, struct error *err);
    /* Sets the descriptors of `vmm`. It leaves a cold guest running, and a restored one halted. */
    int (*start)(struct vmm *vmm, const struct vmm_config *config, struct error *err);
    int (*set_halted)(struct vmm *vmm, bool halted, struct error *err);
    /*
     * Begins a new connection to a port that nothing is using, without waiting. It may replace the
     * port's descriptor in `vmm`. A handshake with these texts on that descriptor completes it.
     */
    int (*reconnect)(struct vmm *vmm, enum vmm_port port, struct handshake_texts *texts,
                     struct error *err);
    /* For a halted guest: all but its memory, and then that. NULL for a VMM that cannot. */
    int (*save_devices)(struct vmm *vmm, int state_fd, struct error *err);
    int (*save_memory)(struct vmm *vmm, struct memory_writer *writer, struct error *err);
    /* May be NULL. Gives the host the memory at these addresses, which the guest is not using. */
    int (*discard_memory)(struct vmm *vmm, uint64_t address, uint64_t len, struct error *err);
    /* For when `monitor_fd` is readable. It fails if the machine cannot go on. */
    int (*check)(struct vmm *vmm, struct error *err);
    /* Runs the VMM in the jail without a guest, and gives its version. */
    int (*probe)(struct buf *version, struct error *err);
    /* May be NULL. False if it has nothing of its own to say of this failure. */
    bool (*explain_exit)(const struct vmm *vmm, int code, struct error *err);
    /* May be NULL. Frees a `driver_state` that is not NULL. */
    void (*free_state)(void *state);
};

extern const struct vmm_driver qemu_driver, firecracker_driver;

/* NULL if there is none of that name. */
const struct vmm_driver *vmm_driver_named(const char *name);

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
    int memory_fd; /* The driver's own way to the guest's memory. */
    void *driver_state;
    /* Set by a save_devices() after which the guest needs a new connection to each port. */
    bool has_reset_ports;
    /* Without discard_memory(): the frames of REQUEST_SUSPEND, for save_memory() to leave out. */
    struct buf unused_frames;
    struct buf monitor_input;
    struct buf console, output; /* Only the last of each. */
};

#define NO_VMM                                                                                     \
    ((struct vmm){ .jail = NO_JAIL,                                                                \
                   .control_fd = -1,                                                               \
                   .egress_fd = -1,                                                                \
                   .console_fd = -1,                                                               \
                   .monitor_fd = -1,                                                               \
                   .reset_fd = -1,                                                                 \
                   .memory_fd = -1 })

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
