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
    MAX_DOCKERFILE_EDITS = 1024
};

/* A part of the text that buildah is to get in another form. */
struct dockerfile_edit {
    size_t offset, len;
    size_t line; /* From 1. */
    /* What takes its place, or else the name of an image, with its variables replaced. */
    char text[IMAGE_NAME_SIZE];
    bool is_image; /* It is in a FROM, a COPY --from or a RUN --mount. */
};

/* Of the stages that the target needs. */
struct dockerfile_plan {
    struct buf edits;   /* An array of struct dockerfile_edit, in order. */
    struct span target; /* The name that its FROM gives it. */
    bool may_add_urls;  /* Then its own text and files do not decide the result. */
};

struct dockerfile {
    struct span text;      /* With line feeds alone. */
    struct span arguments; /* NAME=VALUE, each with its NUL. */
    const char *target;    /* The stage to build, or NULL for the last. */
};

int dockerfile_plan(const struct dockerfile *dockerfile, struct dockerfile_plan *out,
                    struct error *err);

void dockerfile_plan_free(struct dockerfile_plan *plan);

#define auto_dockerfile_plan auto_with(dockerfile_plan_free)

/* ---- dockerfile_variables.c ----------------------------------------------------------------- */

/* Adds a word without its quotes, and with each $NAME and ${NAME:-…} replaced. */
int dockerfile_expand(struct span variables, char escape, struct span word, struct buf *out,
                      struct error *err);
