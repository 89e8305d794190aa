/*
 * skopeo speaks to registries, reads the operator's credentials, chooses from an index, and checks
 * each blob against its digest. For the operator it runs on the host, with this process's network
 * and environment. For a tenant it runs in a fetcher.
 */
#pragma once

#include "base/buf.h"
#include "image/fetcher.h"
#include "image/reference.h"

struct skopeo_source {
    const struct reference *reference; /* Its kind is not REFERENCE_PATH. */
    const char *digest;                /* For a registry, this manifest and not the tag's. */
    int path_fd;                       /* For all others. */
    int folder_fd;                     /* Gets its temporary files, and a copy. */
    const struct fetcher *fetcher;     /* NULL for the host. */
};

int skopeo_read_manifest(const struct skopeo_source *source, struct buf *out, struct error *err);
int skopeo_read_config(const struct skopeo_source *source, struct buf *out, struct error *err);

/* It is called several times a second with how much has been stored, and an error ends skopeo. */
typedef int copy_watcher(void *data, uint64_t stored_bytes, struct error *err);

enum copy_form {
    COPY_AS_LAYOUT, /* It does not fetch a blob that the folder has already. */
    COPY_UNCHANGED /* Into an empty folder, as `dir:`. A layout drops Docker's ONBUILD and SHELL. */
};

int skopeo_copy(const struct skopeo_source *source, enum copy_form form, copy_watcher *watch,
                void *data, struct error *err);
