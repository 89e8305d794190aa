/* Folders, reached through descriptors. Each call returns a negative errno on failure. */
#pragma once

#include "base/cleanup.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Creates every folder that comes before the last slash of `path`. */
int folder_create_parents(const char *path, mode_t mode);

/* Opens a folder, and first creates it with mode 0700 if it is missing. */
int folder_ensure(int parent_fd, const char *name);

/* NULL, with errno set, on failure. */
DIR *folder_list(int parent_fd, const char *name);

/* The next name but "." and "..". NULL at the end, where errno is 0 unless reading failed. */
const char *folder_next(DIR *listing);

/* Removes a file, or a folder with all that it holds. It follows no link. */
int folder_remove(int parent_fd, const char *name);

/* The sizes of all the files beneath it. What it cannot read counts for nothing. */
uint64_t folder_count_bytes(int parent_fd, const char *name);

/* Whether it exists, and has not been changed for that long. */
bool file_is_older(int folder_fd, const char *name, uint64_t seconds);

static inline void folder_close(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

#define auto_listing auto_with(folder_close)
