/* Images. Every tenant can use the operator's that have a name or are shared. */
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

/*
 * Finds it by its name or its reference, or the default with NULL. If it is missing, one of
 * Cordon's own is first built, and the operator's reference is first pulled.
 */
int image_ensure(const struct context *context, const char *name, struct image *out,
                 struct error *err);

/* Among those that the caller may use and that are there: its tenant's come first. */
int image_look_up(const struct context *context, const char *name, struct image *out,
                  struct error *err);

/* Pulls a tenant's reference if it is missing. That takes a sandbox of its quota while it lasts. */
int image_pull_for_tenant(const struct context *context, const char *name, struct error *err);

/* Refuses what is no name, and those of Cordon's own images. */
int image_check_new_name(const char *name, struct error *err);

/* Tells a person at a terminal, or else the server's log. */
progress_fn *image_progress(const struct context *context);

/* sweep.c: removes from the cache what nothing names, and what has long been unused. */
void images_sweep(const struct context *context);

/* Keeps it for a row that is to name it. Add the row before closing the returned descriptor. */
int image_retain(const struct context *context, const char *digest, struct error *err);
