/*
 * A label says what a disk or a snapshot is, outside the store, so that the file can be adopted
 * if the store loses its row. It holds no policy and no secret.
 */
#pragma once

#include "sandbox/places.h"
#include "store/boxes.h"

struct label {
    char sandbox[NAME_SIZE]; /* Empty for a snapshot that had outlived its own. */
    char image[DIGEST_SIZE], image_name[NAME_SIZE];
    char tenant[NAME_SIZE], box_name[BOX_NAME_SIZE]; /* Empty unless it is a server's. */
    uint64_t created_ms, expires_ms;
    uint64_t vcpus, memory_bytes, lifetime_ms, idle_ms, keep_snapshots, snapshot_ttl_ms;
    uint64_t is_persistent; /* A tenant has been promised that these files outlast a stop. */
};

/* Copies what the store says of this disk or snapshot now. A failure leaves it to the next sweep.
 */
void label_write(const struct places *places, const char *id);

bool label_exists(const struct places *places, const char *id);

/* False if there is none, or it is damaged. */
bool label_read(const struct places *places, const char *id, struct label *out);

void label_remove(const struct places *places, const char *id);
