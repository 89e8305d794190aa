/* Undoes the gzip around an operator's archive, with the program of that name. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

bool is_gzipped(int fd);

/* Returns a new file in that folder, of at most MAX_DOWNLOAD_BYTES. */
int gunzip(int fd, int folder_fd, struct error *err);
