/*
 * Disks that save work for a later job: a builder's steps, and the layers of a tenant's interrupted
 * pull. Any of them may go at any time. Each has one owner: a tenant, or a folder's absolute path.
 */
#pragma once

#include "base/id.h"
#include "blobs/paths.h"

/* Of a file in the folder `builds`. */
struct cache_name {
    char text[DIGEST_SIZE];
};

/* The disk holds changes to the image with that digest. `subject` tells an owner's caches apart. */
struct cache_name cache_name(const char *owner, const char *image, const char *subject);

uint64_t caches_count_bytes(const struct paths *paths, const char *owner);

void caches_remove(const struct paths *paths, const char *owner);

/* Removes those that have long been unused, and what crashes have left beside them. */
void caches_sweep(const struct paths *paths);
