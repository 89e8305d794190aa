/* Packages of conda-forge, each pinned by its hash. The host fetches them and never opens one. */
#pragma once

#include "sandbox/machine.h"

/* Where a guest finds them, under their own names. */
#define CONDA_GUEST_FOLDER "/var/tmp/conda"

/* A list of these ends with one that has no file. */
struct conda_package {
    const char *platform, *file;
    size_t bytes;
    const char *sha256;
};

extern const struct conda_package conda_uv[], conda_micromamba[];
extern const struct conda_package conda_node22[], conda_node24[], conda_node26[];
extern const struct conda_package conda_python3_13[], conda_python3_14[];

/* Fails, naming what is missing, if this host cannot download. */
int conda_check(struct error *err);

/* Packages whose hashes have been checked. Zero is none. */
struct conda_downloads {
    struct buf items;
};

void conda_downloads_free(struct conda_downloads *downloads);

/* Adds one. ERR_TRANSFER_FAILED if the mirror does not give exactly the pinned bytes. */
int conda_download(struct conda_downloads *downloads, const struct conda_package *package,
                   struct error *err);

/* Writes them all to CONDA_GUEST_FOLDER. */
int conda_copy_in(const struct conda_downloads *downloads, const struct machine *machine,
                  struct error *err);
