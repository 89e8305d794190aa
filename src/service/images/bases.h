/* The images that a Dockerfile starts from. */
#pragma once

#include "image/builder.h"
#include "image/download.h"
#include "service/images/images.h"

struct base {
    char name[IMAGE_NAME_SIZE]; /* As the Dockerfile has it. */
    char digest[DIGEST_SIZE];   /* Of one of Cordon's images, or of the registry's manifest. */
    bool is_remote;
    struct remote remote;
};

/* Frees an array of them. */
void bases_free(struct buf *bases);

/*
 * Finds what each name stands for now. `pinned_text` gets the Dockerfile with the builder's names
 * for those in their place, so it changes whenever one of the images does. A tenant needs a
 * fetcher.
 */
int bases_resolve(const struct context *context, const struct fetcher *fetcher, struct span text,
                  const struct dockerfile_plan *plan, struct buf *bases, struct buf *pinned_text,
                  struct error *err);

/* Gives the builder those that its cache lacks. */
int bases_load(const struct context *context, const struct buf *bases,
               const struct builder *builder, struct error *err);
