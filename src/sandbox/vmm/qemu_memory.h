/* The guest's memory, through the library that QEMU preloads: see protocol/vmm_memory.h. */
#pragma once

#include "sandbox/vmm/vmm.h"

/* What QEMU gets for its memory, but for the socket. */
struct memory_files {
    int library_fd, placeholder_fd, layout_fd;
};

#define NO_MEMORY_FILES ((struct memory_files){ -1, -1, -1 })

int qemu_memory_prepare(const struct vmm_config *config, struct memory_files *out,
                        struct error *err);
void memory_files_close(struct memory_files *files);

/* Once QEMU has greeted. Fails, and closes `memory_fd`, if it has not loaded the library. */
int qemu_memory_confirm(struct vmm *vmm, struct error *err);

/* These two are those of struct vmm_driver. */
int qemu_discard_memory(struct vmm *vmm, uint64_t address, uint64_t len, struct error *err);
int qemu_save_memory(struct vmm *vmm, struct memory_writer *writer, struct error *err);
