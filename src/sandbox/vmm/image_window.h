/*
 * A window shows the guest its image as read-only memory, so that it runs programs from the host's
 * cache of that file, and keeps no copy of its own. An image is mostly holes, and each page of a
 * window costs the guest 64 bytes. So the window has a run of zeros, and then only the extents that
 * hold data. The guest puts those back in their places.
 */
#pragma once

#include "base/reader.h"

/* Among the guest's addresses: above its kernel, and below what the firmware uses. */
#define WINDOW_ADDRESS (UINT64_C(128) << 20)

struct image_extent {
    uint64_t offset, len;
};

/* All zero is no window. */
struct image_window {
    uint64_t size_bytes, zero_bytes, image_bytes;
    struct buf extents; /* Of struct image_extent, in order. */
};

/* Gives none if the image is too large or too scattered for a guest with this much memory. */
void image_window_plan(int image_fd, uint64_t memory_bytes, struct image_window *out);

void image_window_free(struct image_window *window);

/* As REQUEST_SET_UP has it. */
void image_window_encode(const struct image_window *window, struct buf *out);
bool image_window_decode(struct reader *in, struct image_window *out);
