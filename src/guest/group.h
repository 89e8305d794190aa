/*
 * A cgroup for each command. It holds everything that the command starts, so that all of that can
 * be killed at once, shares the CPU as one, and cannot use up the guest's processes.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Does nothing if it exists. */
int group_create(uint32_t id);

/* As fork(), with the child in that group. Returns a negative errno on failure. */
pid_t group_fork(uint32_t id);

void group_kill(uint32_t id);

/* Removes the groups that have become empty. */
void groups_tidy(void);
