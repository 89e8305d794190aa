/* A sandbox's writable disk: ext4 in a sparse file, which the host creates and never reads. */
#pragma once

#include "sandbox/places.h"

/* Makes the empty file into an empty file system. An image's has no journal. */
int disk_format(int fd, uint64_t size_bytes, bool is_image, struct error *err);

/* Waits for its lock, which its supervisor and its VMM hold for as long as either lives. */
int disk_claim(const struct places *places, const char *id, struct claim *out, struct error *err);

/* A copy of `from_fd` in a new draft of this folder, safe on the host's disk. */
int disk_copy(int from_fd, int folder_fd, struct claim *out, struct error *err);

/* Makes sure that a power cut leaves the file and its name. */
int disk_sync(int fd, int folder_fd, struct error *err);
