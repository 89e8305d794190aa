/*
 * Finds the images that a Dockerfile starts from, so that the host can fetch them and no
 * credential for a registry enters the guest. buildah gives the rest of the file its meaning.
 */
#pragma once

#include "base/buf.h"
#include "base/id.h"

enum {
    MAX_DOCKERFILE_BYTES = 1024 * 1024,
    MAX_STAGES = 256,
    MAX_IMAGE_USES = 1024
};

/* An image in a FROM, a COPY --from or a RUN --mount, or else a flag that is to be left out. */
struct image_use {
    size_t offset, len;         /* Of its name as it is written. */
    size_t line;                /* From 1. */
    char name[IMAGE_NAME_SIZE]; /* With its variables replaced. */
    bool is_dropped;
};

struct dockerfile {
    struct span text;      /* With line feeds alone. */
    struct span arguments; /* NAME=VALUE, each with its NUL. */
    const char *target;    /* The stage to build, or NULL for the last. */
};

/* An array of struct image_use, in order, for the stages that the target needs. */
int dockerfile_find_images(const struct dockerfile *dockerfile, struct buf *out, struct error *err);

/* ---- dockerfile_variables.c ----------------------------------------------------------------- */

/* Adds a word without its quotes, and with each $NAME and ${NAME:-…} replaced. */
int dockerfile_expand(struct span variables, char escape, struct span word, struct buf *out,
                      struct error *err);
