/* Where snapshots' bytes are kept. Only the sweep and adoption reach them otherwise. */
#pragma once

#include "sandbox/places.h"

/* Stores a copy of a disk. Add its row, and then call snapshot_file_release() in any case. */
int snapshot_file_put(const struct places *places, int disk_fd, struct claim *out,
                      struct error *err);
void snapshot_file_release(const struct places *places, struct claim *file);

/* Makes a new disk from one. */
int snapshot_file_get(const struct places *places, const char *id, struct claim *disk,
                      struct error *err);
