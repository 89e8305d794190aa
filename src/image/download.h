/* Fetching a container image into an OCI layout in the cache. Nothing here unpacks a layer. */
#pragma once

#include "blobs/images.h"
#include "image/fetcher.h"
#include "image/manifest.h"
#include "image/reference.h"

/* What a reference stands for at one moment. */
struct remote {
    struct reference reference;
    const struct fetcher *fetcher; /* For a tenant's. Its path is then FETCHER_ARCHIVE. */
    int path_fd;
    int unzipped_fd;          /* Stands in for a gzipped `docker save`, once it is resolved. */
    char stamp[DIGEST_SIZE];  /* For a path: it changes when the files do. */
    char digest[DIGEST_SIZE]; /* Of its manifest or its index, once it is resolved. */
    struct buf manifest;
};

#define NO_REMOTE ((struct remote){ .path_fd = -1, .unzipped_fd = -1 })

void remote_close(struct remote *remote);

#define auto_remote auto_with(remote_close)

/* It is quick, and asks no registry. */
int remote_open(const struct reference *reference, struct remote *out, struct error *err);

int remote_resolve(const struct paths *paths, struct remote *remote, struct error *err);

/* Fetches it into an empty folder, in the form of skopeo's `dir:` transport. */
int download_unchanged(const struct remote *remote, int folder_fd, progress_fn *on_progress,
                       struct error *err);

struct download {
    char digest[DIGEST_SIZE];
    int lock_fd, folder_fd;
    /* After download_run(). */
    struct manifest manifest;
    struct buf settings;
};

#define NO_DOWNLOAD ((struct download){ .lock_fd = -1, .folder_fd = -1 })

/* Its blobs stay, for the next attempt. */
void download_close(struct download *download);

#define auto_download auto_with(download_close)

/* Waits until nobody else is working on this digest. */
int download_lock(const struct paths *paths, const char *digest, progress_fn *on_progress,
                  struct download *out, struct error *err);

/* It fetches only the layers that an earlier attempt did not finish, unless it has a folder. */
int download_run(const struct paths *paths, const struct remote *remote, progress_fn *on_progress,
                 struct download *download, struct error *err);

/* Returns a descriptor. */
int download_open_blob(const struct download *download, const char *digest, struct error *err);

/* Whether another attempt would end in the same way, so that its layers are not worth keeping. */
bool download_failure_is_final(int code);

/* Removes its blobs. */
void download_discard(const struct paths *paths, struct download *download);

/* Removes the blobs of attempts that nobody has come back to. */
void downloads_sweep(const struct paths *paths);
