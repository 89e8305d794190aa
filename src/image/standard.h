/* The images that Cordon can build by itself, and the mark that says how one was built. */
#pragma once

#include "blobs/images.h"
#include "image/conda.h"

struct standard_image {
    const char *name;
    /* Debian's, separated by commas. With NULL, it starts from the files of `parent`. */
    const char *debian_packages;
    /* These are copied in, and then the script runs as root, in bash and with no network. */
    const struct conda_package *installer, *conda_packages;
    const char *script;
    const char *parent;
    const char *debian_suite; /* NULL for the usual one. */
};

/* It has buildah and skopeo. */
#define BUILDER_IMAGE "cordon-builder"

/* NULL if no standard image has that name. */
const struct standard_image *standard_find(const char *name);

enum standard_state {
    STANDARD_CURRENT,
    STANDARD_LACKS_UV, /* It is current, but uv could not be downloaded for it. */
    STANDARD_OUTDATED, /* Another version of Cordon built it, with other contents. */
    STANDARD_OTHER     /* It is the operator's own, or it cannot be read. */
};

enum standard_state standard_state(const struct paths *paths, const struct image *image);

/* Marks the disk of a new image. With NULL it is no standard image, whatever it was copied from. */
int standard_mark(int disk_fd, const struct standard_image *standard, bool lacks_uv,
                  struct error *err);
