/* What the parts of Firecracker's driver share. */
#pragma once

#include "sandbox/vmm/vmm.h"

/* Firecracker's descriptors. A snapshot names its drives by these, so they never vary. */
enum firecracker_fd {
    FD_FIRST_DRIVE = JAIL_FIRST_FD,
    FD_SCRATCH_STATE = FD_FIRST_DRIVE + DRIVE_COUNT,
    FD_SCRATCH_MEMORY,
    FD_SAVED_MEMORY,
    FIRECRACKER_FD_END
};

/* Firecracker opens every file by a path. This is the format of a descriptor's. */
#define FD_PATH "/proc/self/fd/%d"

/* The `driver_state` of a struct vmm. */
struct firecracker {
    struct buf version; /* As in "Firecracker v1.16.1". */
    struct buf drives;  /* From firecracker_describe_drives(). */
    int scratch_state_fd, scratch_memory_fd;
    bool is_paused;    /* Through its API, and not by a signal. */
    bool holds_memory; /* The scratch file has the memory of the paused guest. */
};

#define VERSION_PREFIX "Firecracker v"
#define FIRECRACKER_IS_AT_LEAST(version, oldest)                                                   \
    (strverscmp(buf_span(version).data, VERSION_PREFIX oldest) >= 0)
