/*
 * A large answer on its way out. It is made in one go, so that it shows one moment of the store,
 * and then waits in a file for its client. So the server's memory holds only a piece at a time,
 * however large the answer is and however slowly it is read.
 */
#pragma once

#include "base/json.h"
#include "service/service.h"

enum {
    SPOOL_PIECE_BYTES = 128 * 1024
};

/* All zeros is an empty one. */
struct spool {
    bool has_file;
    int fd;
    uint64_t size, taken_bytes;
    struct json_place place;
};

/* Adds the next part of a JSON text, with its hidden characters escaped. */
int spool_add_json(struct spool *spool, struct service *service, struct span json,
                   struct error *err);

/* Adds bytes as they are, after some JSON. */
int spool_add(struct spool *spool, struct span bytes, struct error *err);

static inline bool spool_has_more(const struct spool *spool)
{
    return spool->taken_bytes < spool->size;
}

/* Adds the next piece to `out`. */
int spool_take_piece(struct spool *spool, struct buf *out, struct error *err);

void spool_clear(struct spool *spool);
