/* Limits on a VMM, in a cgroup v2 that has been delegated to this user. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct cgroup_limits {
    uint64_t cpus, memory_bytes, tasks;
};

/*
 * Finds $CORDON_CGROUP, or else the nearest delegated cgroup around this process. Returns 1 with a
 * path to free, or 0 with the reason in `err`. It fails if the variable names one that is no use.
 */
int cgroup_find(char **path, struct error *err);

/*
 * Creates a group and notes it in `folder_fd`. Writing "0" to `procs_fd` then joins it. Where
 * nothing is delegated, it succeeds and that descriptor is -1.
 */
int cgroup_create(int folder_fd, const char *name, const struct cgroup_limits *limits,
                  int *procs_fd, struct error *err);

/* Removes the group noted in that folder, if there is one. */
void cgroup_remove(int folder_fd);
