#include "gateway/inflater.h"

#include <errno.h>

enum {
    SLICE_BYTES = 64 * 1024,
    HEADER_BYTES = 2,
    /* To zlib, this means a header of either gzip's kind or its own. */
    ANY_HEADER = 32,
    /* A server that drops zlib's header may leave its checksum. */
    MAX_RAW_TRAILER_BYTES = 4
};

/* By RFC 1950 and RFC 1952. A raw stream starts so only if its padding bits are not zero. */
static bool has_header(const uint8_t *start)
{
    bool is_zlib = (start[0] & 0x8f) == Z_DEFLATED && (start[0] << 8 | start[1]) % 31 == 0;
    bool is_gzip = start[0] == 0x1f && start[1] == 0x8b;
    return is_zlib || is_gzip;
}

static bool start(struct inflater *inflater)
{
    inflater->is_raw = inflater->may_be_raw && !has_header((const uint8_t *)inflater->input.data);
    int window_bits = inflater->is_raw ? -MAX_WBITS : MAX_WBITS + ANY_HEADER;
    inflater->has_started = inflateInit2(&inflater->stream, window_bits) == Z_OK;
    return inflater->has_started;
}

static int refuse(struct error *err)
{
    return fail(err, -EBADMSG, "its compression is bad");
}

static int read_slice(struct inflater *inflater, struct span *out, struct error *err)
{
    static char plain[SLICE_BYTES];
    z_stream *stream = &inflater->stream;
    stream->next_in = (Bytef *)inflater->input.data;
    stream->avail_in = (uInt)inflater->input.len;
    stream->next_out = (Bytef *)plain;
    stream->avail_out = sizeof(plain);
    int rc = inflate(stream, Z_SYNC_FLUSH);
    buf_drop_front(&inflater->input, inflater->input.len - stream->avail_in);
    *out = (struct span){ plain, sizeof(plain) - stream->avail_out };
    inflater->is_inside_member = rc != Z_STREAM_END;
    inflater->has_ended = rc == Z_STREAM_END && inflater->is_raw;
    if (rc == Z_STREAM_END)
        rc = inflateReset(stream);
    if (rc != Z_OK && rc != Z_BUF_ERROR)
        return refuse(err);
    return rc == Z_OK;
}

int inflater_read(struct inflater *inflater, struct span *out, struct error *err)
{
    *out = span_of("");
    if (inflater->input.failed)
        return fail_memory(err);
    if (inflater->has_ended)
        return inflater->input.len > MAX_RAW_TRAILER_BYTES ? refuse(err) : 0;
    if (!inflater->has_started && inflater->input.len < HEADER_BYTES)
        return 0;
    if (!inflater->has_started && !start(inflater))
        return fail_memory(err);
    if (!inflater->input.len && !inflater->is_inside_member)
        return 0;
    return read_slice(inflater, out, err);
}

bool inflater_is_whole(const struct inflater *inflater)
{
    return inflater->has_ended || (!inflater->is_inside_member && !inflater->input.len);
}

void inflater_free(struct inflater *inflater)
{
    if (inflater->has_started)
        inflateEnd(&inflater->stream);
    buf_free(&inflater->input);
    *inflater = (struct inflater){ 0 };
}
