/*
 * A cgroup for each command. It holds everything that the command starts, so that all of that can
 * be killed at once, shares the CPU as one, and cannot use up the guest's processes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Does nothing if it exists. */
int cgroup_create(uint32_t id);

/* As fork(), with the child in that group. Returns a negative errno on failure. */
pid_t cgroup_fork(uint32_t id);

void cgroup_kill(uint32_t id);

/* Stops all processes in any group, each before it runs another instruction of its own. */
void cgroups_set_frozen(bool is_frozen);

/* How many of its processes the OOM killer has killed. */
uint64_t cgroup_count_oom_kills(uint32_t id);

/* Removes the groups that have become empty, but for those whose counts are still to be read. */
void cgroups_remove_empty(bool (*is_needed)(uint32_t id));
