/* Opening the files that rows name, beside processes that create and delete them. */
#pragma once

#include "store/contents.h"

/* For reading. Unlike stored_file_open(), it renames no draft. Returns -errno on failure. */
int row_file_open(int home_fd, const struct named_file *file);

/* -ENOENT unless it is a disk that has a base. Open that first, since it goes after the disk. */
int row_file_open_base(int home_fd, const struct named_file *file);
