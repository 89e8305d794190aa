/* Limits on a VMM, in a cgroup v2 that has been delegated to this user. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdint.h>

struct cgroup_limits {
    uint64_t cpus, memory_bytes, tasks;
};

struct cgroup_folder {
    char text[PATH_MAX];
};

/* The folder of this process's own group. False, with the reason, on a host without cgroup v2. */
bool cgroup_find_own(struct cgroup_folder *out, struct error *why);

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

/* Gives each group that was created in that one its limits again. */
int cgroup_restore_limits(int parent_fd, struct error *err);

/* Removes the group noted in that folder, if there is one. */
void cgroup_remove(int folder_fd);
