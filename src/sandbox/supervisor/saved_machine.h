/* A whole machine but for its disks, in the files of blobs/memory_images.h. A template is one too.
 */
#pragma once

#include "sandbox/vmm/vmm.h"

struct saved_machine {
    struct saved_memory memory;
    struct image_window window; /* Another copy of its image may have its holes elsewhere. */
    struct buf state;
    /* These borrow from that. Only a VMM interprets the first. */
    struct span devices, supervisor;
};

#define NO_SAVED_MACHINE ((struct saved_machine){ NO_SAVED_MEMORY })

/* Refuses one that is damaged, is another tenant's, or has not this machine's fingerprint. */
int saved_machine_open(int folder_fd, const char *tenant, struct saved_machine *out,
                       struct error *err);
void saved_machine_close(struct saved_machine *saved);

struct save_plan {
    int folder_fd; /* It is empty. */
    const char *tenant;
    int base_fd; /* A whole memory, with which it shares what it can. May be negative. */
    uint64_t max_own_bytes;
    bool gives_up_base; /* Beyond that limit it is written whole, and does not fail with -EDQUOT. */
    bool syncs;
    bool may_fill_disk; /* For a template, which is small and without which every start is slow. */
};

/* Writes the memory of a halted guest, and gives what saved_machine_finish() then needs. */
int saved_machine_write(struct vmm *vmm, const struct save_plan *plan, struct saved_machine *out,
                        struct error *err);

/* Completes it. From then on it exists. */
int saved_machine_finish(const struct save_plan *plan, const struct saved_machine *saved,
                         struct span supervisor_state, struct error *err);
