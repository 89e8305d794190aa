/* A sandbox's writable disk: ext4 in a sparse file, which the host creates and never reads. */
#pragma once

#include "blobs/drafts.h"
#include "blobs/paths.h"

/* Makes the empty file into an empty file system. An image's has no journal. */
int disk_format(int fd, uint64_t size_bytes, bool is_image, struct error *err);

/* Waits for its lock, which its supervisor and its VMM hold for as long as either lives. */
int disk_lock(const struct paths *paths, const char *id, struct locked_file *out,
              struct error *err);
