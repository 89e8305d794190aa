/* Images: read-only file systems in the cache, each under its digest, and the names for them. */
#pragma once

#include "base/buf.h"
#include "blobs/paths.h"

#define DEFAULT_IMAGE "base"

/* Hears how the making of an image is going. */
typedef void progress_fn(const char *text);

struct image {
    char name[IMAGE_NAME_SIZE], digest[DIGEST_SIZE];
    uint64_t stored_bytes, created_ms;
    char source[DIGEST_SIZE]; /* If its name is a reference, the digest that that stood for. */
    bool is_shared;           /* Whether tenants may use it by this name. */
    bool is_tenants; /* It is the caller's own, and so counts against that tenant's quota. */
};

/* The image with this digest, under any name. ERR_NOT_FOUND if the cache lacks it. */
int image_describe(const struct paths *paths, const char *name, const char *digest,
                   struct image *out, struct error *err);

/* ERR_NOT_FOUND if there is no such name. */
int image_find(const struct paths *paths, const char *name, struct image *out, struct error *err);

/* An array of struct image, by name or by reference. */
int image_files_list(const struct paths *paths, struct buf *out, struct error *err);

/* Returns a descriptor, from the cache or from the pins. */
int image_open(const struct paths *paths, const char *digest, struct error *err);

/* Notes its WORKDIR on the disk of a new image, where the host can read that. It may be empty. */
int image_write_folder(int disk_fd, const char *folder, struct error *err);

/* Empty unless it has one. It is any text, since a later build may have written there. */
void image_read_folder(const struct paths *paths, const char *digest, char out[IMAGE_FOLDER_SIZE]);

/* -EBADMSG if its contents are not what its digest says. */
int image_verify(const struct paths *paths, const struct image *image, struct error *err);

/* Returns a descriptor. While that is open, no sweep removes an image from the cache. */
int images_hold(const struct paths *paths, struct error *err);

/* Stores a copy of the file system in `fd`. Returns such a descriptor, for until it has a name. */
int image_store(const struct paths *paths, int fd, char digest[DIGEST_SIZE], struct error *err);

/* Points the name at an image that the cache has. */
int image_name(const struct paths *paths, const char *name, const char *digest, struct error *err);

/* Both of those. */
int image_add(const struct paths *paths, const char *name, int fd, struct error *err);
int image_remove(const struct paths *paths, const char *name, struct error *err);

/* Returns a descriptor. While that is open, no sweep removes a pin. */
int image_pins_hold(const struct paths *paths, struct error *err);

bool image_is_pinned(const struct paths *paths, const char *digest);

/* Gives the state its own link to an image, or a copy if that is on another file system. */
int image_pin(const struct paths *paths, const char *digest, struct error *err);
