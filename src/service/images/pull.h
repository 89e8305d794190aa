/* Container images from registries, OCI layouts and archives, converted once for each digest. */
#pragma once

#include "image/reference.h"
#include "service/images/images.h"

struct pull_spec {
    const char *reference;
    const char *name; /* Unless NULL, it gets this name too. */
    bool is_shared;   /* Tenants may then use it by its reference. */
};

/* It asks what a tag stands for now. The image then stays until it is removed. */
int images_pull(struct service *service, const struct caller *caller, const struct pull_spec *spec,
                struct image *out, struct error *err);

/* ---- For the service itself ----------------------------------------------------------------- */

/* For the operator. It asks a registry only about a reference that has not been pulled. */
int image_pull_if_missing(const struct context *context, const struct reference *reference,
                          struct image *out, struct error *err);
