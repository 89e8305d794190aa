/* A sandbox's volumes, for the rest of the service. Each list is of struct volume_mount. */
#pragma once

#include "service/context.h"
#include "store/sandboxes.h"
#include "store/volumes.h"

/* Refuses a list that this sandbox could never start with. */
int mounts_check(const struct context *context, const struct sandbox_row *row,
                 const struct buf *mounts, struct error *err);

/* Ends the session of each sandbox that has this volume, if its machine has gone. */
void volume_release_from_dead(const struct context *context, const char *tenant, const char *name);

/* The same for each of its volumes. `new_mounts` is NULL unless the row is new. */
void mounts_release_from_dead(const struct context *context, const struct sandbox_row *row,
                              const struct buf *new_mounts);

/* In the transaction that has added its session: ERR_VOLUME_IN_USE if another is in its way. */
int mounts_claim(const struct context *context, const struct sandbox_row *row, struct error *err);

/* After that: adds them to its boot, and makes each fit to be read. */
int mounts_prepare(const struct context *context, const struct sandbox_row *row, struct boot *boot,
                   struct error *err);

/* Once its machine has gone: stores what those take that it could write to. */
void mounts_measure(const struct context *context, const struct sandbox_row *row);

/* Sets `stored_bytes` to what its file takes now. */
void volume_measure(const struct context *context, struct volume_row *volume);
