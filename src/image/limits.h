/* How large a container image may be. docs/guides/images.md states each of these. */
#pragma once

#include <stdint.h>

#define IMAGE_DISK_BYTES (UINT64_C(32) << 30)
#define MAX_DOWNLOAD_BYTES (UINT64_C(16) << 30)
#define MAX_UNPACKED_BYTES (UINT64_C(28) << 30)

/* An image may unpack to this much, and MAX_EXPANSION times the size of its layers on top. */
#define FREE_UNPACKED_BYTES (UINT64_C(1) << 30)

/* A disk that a tenant fills is no larger than its quota has room for, and this on top. */
#define SPARE_DISK_BYTES (UINT64_C(4) << 30)

/* With no `room_bytes`, there is no quota. */
static inline uint64_t disk_bytes_for_room(uint64_t room_bytes, uint64_t max_bytes)
{
    uint64_t whole_mib = room_bytes >> 20 << 20;
    return room_bytes && whole_mib + SPARE_DISK_BYTES < max_bytes ? whole_mib + SPARE_DISK_BYTES
                                                                  : max_bytes;
}

enum {
    MAX_EXPANSION = 50,
    MAX_LAYERS = 256,
    /* Files, folders and links. Past the free ones, each needs so many bytes of layers. */
    MAX_IMAGE_ENTRIES = 1000000,
    FREE_ENTRIES = 20000,
    PACKED_BYTES_PER_ENTRY = 64,
    /* For each pass of a whole image into a guest or out of one. */
    IMAGE_TRANSFER_TIMEOUT_MS = 2 * 60 * 60 * 1000,
    /* A manifest, an index or a configuration. */
    MAX_DOCUMENT_BYTES = 4 * 1024 * 1024
};
