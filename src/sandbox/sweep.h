#pragma once

#include "sandbox/places.h"

/* Removes what crashes have left and what has expired. What it cannot, it leaves for next time. */
void sweep(const struct places *places);

/* Only the part of that which unlinks the files that the store says were deleted. */
void sweep_deleted(const struct places *places);

/* Removes the folder of a machine that has ended, and its cgroup. The caller holds its lock. */
void sweep_machine_folder(const struct places *places, const char *id, int folder_fd);
