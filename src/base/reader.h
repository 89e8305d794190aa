/* The checked cursor through which every binary message and stored record is read. */
#pragma once

#include "base/buf.h"

#include <endian.h>

struct reader {
    struct span rest;
};

static inline bool reader_done(const struct reader *in)
{
    return in->rest.len == 0;
}

static inline bool read_span(struct reader *in, size_t len, struct span *out)
{
    if (len > in->rest.len)
        return false;
    *out = (struct span){ in->rest.data, len };
    in->rest = span_skip(in->rest, len);
    return true;
}

static inline bool read_bytes(struct reader *in, void *out, size_t len)
{
    struct span span;
    if (!read_span(in, len, &span))
        return false;
    memcpy(out, span.data, len);
    return true;
}

static inline bool read_u8(struct reader *in, uint8_t *out)
{
    return read_bytes(in, out, sizeof(*out));
}

static inline bool read_u32(struct reader *in, uint32_t *out)
{
    if (!read_bytes(in, out, sizeof(*out)))
        return false;
    *out = le32toh(*out);
    return true;
}

static inline bool read_u64(struct reader *in, uint64_t *out)
{
    if (!read_bytes(in, out, sizeof(*out)))
        return false;
    *out = le64toh(*out);
    return true;
}

/* A length and that many bytes. The span borrows from the reader's input. */
static inline bool read_field(struct reader *in, struct span *out)
{
    uint32_t len;
    return read_u32(in, &len) && read_span(in, len, out);
}

/* The same, but it adds the bytes to a buffer. */
static inline bool read_field_into(struct reader *in, struct buf *out)
{
    struct span bytes;
    if (!read_field(in, &bytes))
        return false;

    buf_add_span(out, bytes);
    return !out->failed;
}

/* A u8 that is false or true. */
static inline bool read_bool(struct reader *in, bool *out)
{
    uint8_t value;
    if (!read_u8(in, &value))
        return false;

    *out = value;
    return true;
}
