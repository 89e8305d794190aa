/* Each running machine has a folder in run/, with its socket. Its supervisor holds that locked. */
#pragma once

#include "blobs/paths.h"

/* Removes the folder of a machine that has ended, and its cgroup. The caller holds its lock. */
void machine_folder_remove(const struct paths *paths, const char *id, int folder_fd);
