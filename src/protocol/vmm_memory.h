/*
 * What a supervisor and the library that QEMU preloads say to each other. Both are of one build, so
 * the structures cross as they are. The library runs inside the VMM, and is as hostile as that.
 *
 * Once it has mapped the guest's memory, the library writes one byte to the socket. It then answers
 * each order in turn.
 */
#pragma once

#include <stdint.h>

/* Descriptors of the VMM's. */
enum vmm_memory_fd {
    /* An empty file that QEMU takes for the guest's memory. The library maps the layout instead. */
    MEMORY_PLACEHOLDER_FD = 20,
    /* A struct memory_layout, and then a struct memory_mapping for each part that is not zero. */
    MEMORY_LAYOUT_FD,
    MEMORY_SOCKET_FD,
    /* The files of a saved memory and the image, read-only. The library closes them. */
    MEMORY_OWN_FD,
    MEMORY_BASE_FD,
    MEMORY_IMAGE_FD,
    MEMORY_FD_END
};

enum {
    /* Each may take a mapping, and Linux allows a process 65,530 of those. */
    MAX_MEMORY_CHUNKS = 32768
};

struct memory_layout {
    uint64_t size_bytes, chunk_bytes;
};

/* Whole chunks, which are mapped copy-on-write. */
struct memory_mapping {
    uint64_t offset, len, file_offset;
    int32_t fd; /* Negative for zeros. */
    /* It is no memory of the guest's own, but a read-only view of a file. It is never sent. */
    int32_t is_window;
};

enum memory_order_type {
    /* Gives a range back to the host. The answer is one byte. */
    MEMORY_DISCARD = 1,
    /* The answer is a u8 enum chunk_state for each chunk, and then each changed chunk. */
    MEMORY_SEND
};

struct memory_order {
    uint64_t type, offset, len;
};

enum chunk_state {
    CHUNK_IS_UNUSED,
    CHUNK_IS_UNCHANGED, /* It is as the layout had it. */
    CHUNK_IS_CHANGED
};
