/* Takes a root file system out of a guest as one layer. The host only stores its bytes. */
#pragma once

#include "blobs/paths.h"
#include "sandbox/machine.h"

/* Writes the guest's folder to `fd`, or with NULL its image. `digest` gets that of the tarball. */
int export_layer(const struct machine *machine, const char *folder, uint64_t max_bytes, int fd,
                 char digest[DIGEST_SIZE], struct error *err);

/* Writes one of Cordon's images into an empty folder, in the form of skopeo's `dir:` transport. */
int export_image(const struct paths *paths, const char *image, uint64_t max_bytes, int folder_fd,
                 struct error *err);
