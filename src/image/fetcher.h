/*
 * A machine that does for a tenant what the host does for the operator: it talks to registries and
 * opens archives. Its only network is its gateway, so no reference, redirect or token server can
 * lead past the tenant's ceiling. No step of a Dockerfile runs here, so none sees a password.
 */
#pragma once

#include "image/caches.h"
#include "sandbox/machine.h"

#define FETCHER_ARCHIVE "/workspace/archive"
#define FETCHER_FOLDER "/workspace/image"
#define FETCHER_LOGINS "/run/logins.json"

struct fetcher {
    struct machine machine;
    const struct paths *paths;
    struct locked_file disk;
    uint64_t max_bytes; /* Of all that it hands the host at once. */
    struct cache_name cache;
    bool keeps_layers; /* Its disk has that name too, and so outlasts it. */
};

#define NO_FETCHER ((struct fetcher){ NO_MACHINE, NULL, NO_LOCKED_FILE })

struct fetcher_spec {
    const char *image;        /* The digest of one that has skopeo. */
    const struct buf *policy; /* From network_prepare(). */
    struct span logins;       /* In the form of Docker's config.json, or empty. */
    uint64_t max_bytes;
    uint64_t archive_bytes;  /* Of one that it is to be given, and may have to unpack. */
    struct cache_name cache; /* For a pull. If a disk has that name, it starts on that. */
};

int fetcher_start(const struct paths *paths, const struct fetcher_spec *spec, struct fetcher *out,
                  struct error *err);

void fetcher_end(struct fetcher *fetcher);

/*
 * Before it fetches the image with this digest. FETCHER_FOLDER then has the whole layers that an
 * earlier attempt got, and its disk stays as the cache until fetcher_drop_layers().
 */
int fetcher_keep_layers(struct fetcher *fetcher, const char *digest, struct error *err);

/* For a pull that needs no other attempt. The fetcher may have ended. */
void fetcher_drop_layers(struct fetcher *fetcher);

/* What its disk holds, which lags a little behind what it has written. */
uint64_t fetcher_stored_bytes(const struct fetcher *fetcher);

/* The file becomes FETCHER_ARCHIVE. */
int fetcher_put_archive(const struct fetcher *fetcher, int fd, struct error *err);

/* Hands over what is in FETCHER_FOLDER, and empties that unless it keeps layers. Beware links. */
int fetcher_take_files(const struct fetcher *fetcher, int folder_fd, struct error *err);

/* Gives the host's folder the files of a tarball, plain or with gzip. */
int fetcher_unpack(const struct fetcher *fetcher, int tarball_fd, int folder_fd, struct error *err);
