/* The start and the end of a stream that may be too long to keep whole. */
#pragma once

#include "base/buf.h"

struct excerpt {
    size_t max_bytes; /* For both parts together. */
    uint64_t total_bytes;
    struct buf head, tail;
};

void excerpt_add(struct excerpt *excerpt, struct span bytes);

static inline bool excerpt_is_cut(const struct excerpt *excerpt)
{
    return excerpt->total_bytes > excerpt->max_bytes;
}

/* Adds both parts, with a line between them that says how much is left out, if anything is. */
void excerpt_show(const struct excerpt *excerpt, struct buf *out);

void excerpt_free(struct excerpt *excerpt);
