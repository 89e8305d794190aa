/* Turns a container image's layers into one of Cordon's images. Only a guest reads a layer. */
#pragma once

#include "image/download.h"

struct conversion {
    size_t layer_count;
    uint64_t packed_bytes; /* Of all the layers, as they are stored. */
    uint64_t room_bytes;   /* What a tenant's quota leaves for it. Zero for no such limit. */
    int (*open_layer)(const void *data, size_t index, struct error *err);
    const void *data;
    struct span settings; /* From config_parse(). */
    progress_fn *on_progress;
};

/* It borrows from the download. */
struct conversion conversion_of_download(const struct download *download, progress_fn *on_progress);

/* Returns what image_store() does, and like that gives the new image's digest. */
int image_convert(const struct paths *paths, const struct conversion *conversion,
                  char digest[DIGEST_SIZE], struct error *err);
