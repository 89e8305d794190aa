/* The files behind the guest's drives: its image, its disk and its volumes. */
#pragma once

#include "base/buf.h"
#include "blobs/paths.h"

/* Fills in those of the machine's configuration, and holds each volume's lock. */
int drives_open(const struct paths *paths, struct error *err);

/* Has a guest that has been set up mount the volumes. It runs the loop. */
int drives_mount_volumes(struct error *err);

/* Makes sure that a power cut leaves them as they are. */
int drives_sync(struct error *err);

/* A fingerprint of them, which any write changes. */
void drives_describe(struct buf *out);

/* Once the VMM has gone. */
void drives_release_volumes(void);
