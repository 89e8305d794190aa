/* Unpacking a backup, which may be hostile, into a state folder. */
#pragma once

#include "service/backup/destination.h"
#include "service/backup/format.h"
#include "service/backup/progress.h"

struct extracted {
    struct backup_header header;
    struct buf lost_writes; /* The id of a disk on each line. */
};

/* On success each file is synced, and the files are exactly those that the checksums list. */
int backup_extract(int fd, const struct restore_destination *destination, struct progress *progress,
                   struct extracted *out, struct error *err);
