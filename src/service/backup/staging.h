/*
 * A backup first copies what may change to a file in the state folder. That must never take the
 * last of its space, or running sandboxes and the store would fail on their next write.
 */
#pragma once

#include "blobs/layers.h"

#include <stdint.h>

/* -ENOSPC unless the file system of `fd` has room for that much, and a margin. */
int staging_check_room(int fd, uint64_t bytes, struct error *err);

/* Makes `to_fd` a copy, if it can share the original's blocks or has room for its own. */
int staging_copy(struct disk_files from, int to_fd, struct error *err);
