/*
 * A volume is a named disk that outlives sandboxes. It has one writer, or else any number of
 * readers, among the sandboxes that are running or paused. A sandbox mounts only its own tenant's.
 * Each caller names its own, and the operator can also name a tenant's by its id.
 */
#pragma once

#include "service/service.h"
#include "store/volumes.h"

/* A size of zero is the default. */
int volumes_create(struct service *service, const struct caller *caller, const char *name,
                   uint64_t size_bytes, struct volume_row *out, struct error *err);

/* `users` is NULL, or gets an array of struct volume_user. */
int volumes_get(struct service *service, const struct caller *caller, const char *name,
                struct volume_row *out, struct buf *users, struct error *err);

/* An array of struct volume_row. The operator gets all, whatever the prefix and the page. */
int volumes_list(struct service *service, const struct caller *caller, struct span name_prefix,
                 struct page page, struct buf *out, struct error *err);

/* ERR_VOLUME_IN_USE while it has a user. A stopped sandbox that mounts it then cannot start. */
int volumes_remove(struct service *service, const struct caller *caller, const char *name,
                   struct volume_row *out, struct error *err);

/* An array of struct volume_mount. It takes the id of a sandbox, as its row has it. */
int volumes_read_mounts(struct service *service, const struct caller *caller, const char *sandbox,
                        struct buf *out, struct error *err);
