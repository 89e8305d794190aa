/*
 * An origin says which image a reference was last converted to. Like a name, it keeps that image
 * in the cache.
 */
#pragma once

#include "blobs/images.h"

struct origin {
    char reference[IMAGE_NAME_SIZE];
    char source[DIGEST_SIZE]; /* The digest of its manifest or its index, or of a build's inputs. */
    char stamp[DIGEST_SIZE];  /* For a path, that of the files that were read. */
    char image[DIGEST_SIZE];
    uint64_t is_kept;   /* The operator has asked for it, so it stays while it is unused. */
    uint64_t is_built;  /* From a Dockerfile. */
    uint64_t is_shared; /* Tenants may use it. */
};

/* False if there is none, or its image has gone. Finding it counts as a use. */
bool origin_find(const struct paths *paths, const char *reference, struct origin *out);

/* An array of struct origin. */
int origins_list(const struct paths *paths, struct buf *out, struct error *err);

/* The image that any origin has for this source. Returns what images_hold() does, or ERR_NOT_FOUND.
 */
int origins_find_image(const struct paths *paths, const char *source, bool is_built,
                       char image[DIGEST_SIZE], struct error *err);

/* Removes those that only a use or a build has left for this image. */
void origins_release_image(const struct paths *paths, const char *image);

/* Call it with the descriptor of image_store() or images_hold() still open. */
int origin_write(const struct paths *paths, const struct origin *origin, struct error *err);

int origin_remove(const struct paths *paths, const char *reference, struct error *err);

/* The image, under the reference for its name. */
int origin_describe(const struct paths *paths, const struct origin *origin, struct image *out,
                    struct error *err);

/* Removes those that nobody has asked for or used for a while. */
void origins_sweep(const struct paths *paths);
