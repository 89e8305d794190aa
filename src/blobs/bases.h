/* The links that give layers their bases, and copies of disks that share one. See layers.h. */
#pragma once

#include "blobs/drafts.h"
#include "blobs/layers.h"
#include "blobs/paths.h"

#define NO_DISK_FILES ((struct disk_files){ -1, -1 })

/* Gives a descriptor of the base of this disk, or -1 if it is whole. */
int base_open(const struct paths *paths, const char *disk, int *base_fd, struct error *err);

/* Opens a disk for reading, with its base. `out` needs closing either way. */
int disk_files_open(const struct paths *paths, const char *id, struct disk_files *out,
                    struct error *err);
void disk_files_close(struct disk_files *disk);
#define auto_disk_files auto_with(disk_files_close)

/* Gives the empty draft of a disk the contents of a snapshot. It is still to be synced. */
int base_share_snapshot(const struct paths *paths, int snapshot_fd, const struct locked_file *draft,
                        struct error *err);

/* The same for a disk that is still. Its copies share a base for as long as it changes little. */
int base_share_disk(const struct paths *paths, const char *id, struct disk_files disk,
                    const struct locked_file *draft, struct error *err);

/* Removes the links of disks that have gone, and the bases that no copy uses. */
void bases_sweep(const struct paths *paths);
