/* A copy of a sandbox's disk as of one moment, whether the sandbox is running or not. */
#pragma once

#include "service/backup/capture.h"

enum disk_state {
    DISK_WHOLE,
    DISK_CRASHED,  /* It was at rest, but its guest had not written all of its files. */
    DISK_CHANGING, /* Its guest could be neither frozen nor paused. */
};

/* Returns a file from service_create_unnamed_file(). */
int disk_copy_for_backup(const struct context *context, const struct captured_file *disk,
                         enum disk_state *state, struct error *err);
