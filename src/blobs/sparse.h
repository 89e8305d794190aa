/* Files that are mostly holes: disks, images and saved memory. Each call returns -errno. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

/* Makes the empty `to_fd` a reflink. False if the file system cannot. */
bool sparse_share(int from_fd, int to_fd);

/* Makes the empty `to_fd` a copy: a reflink if the file system can, or else what is not zero. */
int sparse_copy(int from_fd, int to_fd);

/* Copies what is not zero among `len` bytes. The holes must already be in `to_fd`. */
int sparse_copy_range(int from_fd, uint64_t from, uint64_t len, int to_fd, uint64_t to);

/* The same to the start of `to_fd`, for a file with no zeros worth looking for: half the work. */
int sparse_copy_stored(int from_fd, uint64_t from, uint64_t len, int to_fd);

/* The SHA-256 that names an image, which does not depend on where its holes are. */
int sparse_digest(int fd, char digest[DIGEST_SIZE]);

/* Returns 1 if some block of 4,096 bytes holds `bytes`, which are not all zero. */
int sparse_contains(int fd, struct span bytes);

uint64_t sparse_size(int fd);
uint64_t sparse_stored_bytes(int fd);
