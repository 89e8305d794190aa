/* Files that are mostly holes: disks, images and saved memory. Each call returns -errno. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

/* Makes the empty `to_fd` a reflink. False if the file system cannot. */
bool sparse_share(int from_fd, int to_fd);

/* Makes the empty `to_fd` a copy: a reflink if the file system can, or else what is not zero. */
int sparse_copy(int from_fd, int to_fd);

/* Writes the blocks among `bytes` that are not zero, to a part of the file that is a hole. */
int sparse_write(int fd, uint64_t offset, struct span bytes);

/* For at least one byte. */
bool sparse_is_zero(struct span bytes);

/* The SHA-256 that names an image, which does not depend on where its holes are. */
int sparse_digest(int fd, char digest[DIGEST_SIZE]);

/* Returns 1 if some block of 4,096 bytes holds `bytes`, which are not all zero. */
int sparse_contains(int fd, struct span bytes);

uint64_t sparse_size(int fd);
uint64_t sparse_stored_bytes(int fd);

/* What can be added to its file system, and still leave room for the store and running guests. */
uint64_t sparse_room_bytes(int fd);
