/* Images. They are the operator's, and every tenant can use them. */
#pragma once

#include "blobs/images.h"
#include "service/service.h"

struct context;

/* It builds nothing. */
int images_find(struct service *service, const struct caller *caller, const char *name,
                struct image *out, struct error *err);

/* An array of struct image, by name. */
int images_list(struct service *service, const struct caller *caller, struct buf *out,
                struct error *err);

/* Fails if its contents are not what its digest says. */
int images_verify(struct service *service, const struct image *image, struct error *err);

/* Sandboxes and snapshots that use it keep it. */
int images_remove(struct service *service, const struct caller *caller, const char *name,
                  struct error *err);

/* ---- For the service itself ----------------------------------------------------------------- */

/* Finds it, or the default with NULL. One of Cordon's own is first built, if it is missing. */
int image_ensure(const struct context *context, const char *name, struct image *out,
                 struct error *err);

/* Keeps it for a row that is to name it. Add the row before closing the returned descriptor. */
int image_retain(const struct context *context, const char *digest, struct error *err);
