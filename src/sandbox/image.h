/* Images: read-only file systems in the cache, each under its digest, and the names for them. */
#pragma once

#include "sandbox/places.h"

#define DEFAULT_IMAGE "base"

struct image {
    char name[NAME_SIZE], digest[DIGEST_SIZE];
    uint64_t stored_bytes, created_ms;
};

/* -ENOENT if there is no such name. */
int image_find(const struct places *places, const char *name, struct image *out, struct error *err);

/* An array of struct image, by name. */
int images_list(const struct places *places, struct buf *out, struct error *err);

/* Returns a descriptor, from the cache or from the pins. */
int image_open(const struct places *places, const char *digest, struct error *err);

/* -EBADMSG if its contents are not what its digest says. */
int image_verify(const struct places *places, const struct image *image, struct error *err);

/* Stores a copy of the file system in `fd`, and points the name at it. */
int image_add(const struct places *places, const char *name, int fd, struct error *err);
int image_remove(const struct places *places, const char *name, struct error *err);

/*
 * Gives the state its own link to an image, or a copy if that is on another file system. Add the
 * row that names it before closing the descriptor that this returns.
 */
int image_pin(const struct places *places, const char *digest, struct error *err);
