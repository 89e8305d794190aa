/*
 * A label says what a disk, a snapshot or a volume is, outside the store, so that the file can be
 * adopted if the store loses its row. It holds no policy and no secret.
 */
#pragma once

#include "blobs/paths.h"

struct label {
    char sandbox[NAME_SIZE]; /* Its id. Empty for a snapshot that had outlived its sandbox. */
    char image[DIGEST_SIZE], image_name[IMAGE_NAME_SIZE];
    char tenant[NAME_SIZE], name[128 + 1]; /* Empty for the operator's. */
    uint64_t created_ms, expires_ms;
    uint64_t vcpus, memory_bytes, lifetime_ms, idle_ms, keep_snapshots, snapshot_ttl_ms;
    uint64_t is_persistent; /* A tenant has been promised that these files outlast a stop. */
};

/* Fills in what the store says of this disk or snapshot now. */
typedef int label_source(void *data, const char *id, struct label *out);

/* `describe` runs under the label's lock. A failure leaves the label to the next sweep. */
void label_write(const struct paths *paths, const char *id, label_source *describe, void *data);

bool label_exists(const struct paths *paths, const char *id);

/* False if there is none, or it is damaged. */
bool label_read(const struct paths *paths, const char *id, struct label *out);

void label_remove(const struct paths *paths, const char *id);
