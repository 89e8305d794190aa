#include "gateway/side.h"

#include "channel/message.h"

#include <openssl/err.h>

enum {
    SLICE_BYTES = 64 * 1024,
    FULL_BYTES = 256 * 1024,
    /* TLS answers some messages by itself, whether or not the peer reads. */
    MAX_OUTPUT_BYTES = 4 * 1024 * 1024
};

static int on_tls_read(BIO *bio, char *out, int room)
{
    struct side *side = BIO_get_data(bio);
    int count = evbuffer_remove(side->received, out, (size_t)room);
    BIO_clear_retry_flags(bio);
    if (count != 0 || side->has_ended)
        return count;
    BIO_set_retry_read(bio);
    return -1;
}

static void add_output(struct side *side, struct span bytes)
{
    if (side->output && (evbuffer_get_length(side->output) > MAX_OUTPUT_BYTES ||
                         evbuffer_add(side->output, bytes.data, bytes.len) < 0))
        side->is_broken = true;
}

static int on_tls_write(BIO *bio, const char *bytes, int len)
{
    add_output(BIO_get_data(bio), (struct span){ bytes, (size_t)len });
    return len;
}

static long on_tls_control(BIO *bio, int command, long number, void *pointer)
{
    const struct side *side = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH ||
           (command == BIO_CTRL_EOF && side->has_ended && !evbuffer_get_length(side->received));
}

bool side_start_tls(struct side *side, SSL *tls)
{
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "side"))) {
        BIO_meth_set_read(method, on_tls_read);
        BIO_meth_set_write(method, on_tls_write);
        BIO_meth_set_ctrl(method, on_tls_control);
    }
    BIO *bio = tls && method ? BIO_new(method) : NULL;
    if (!bio) {
        SSL_free(tls);
        return false;
    }
    BIO_set_data(bio, side);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls, bio, bio);
    side->tls = tls;
    return true;
}

int side_handshake(struct side *side, struct error *err)
{
    ERR_clear_error();
    int rc = SSL_do_handshake(side->tls);
    if (rc == 1 || SSL_get_error(side->tls, rc) == SSL_ERROR_WANT_READ)
        return rc == 1;
    long verdict = SSL_get_verify_result(side->tls);
    if (verdict != X509_V_OK)
        return fail(err, -EPROTO, "its certificate is refused: %s",
                    X509_verify_cert_error_string(verdict));
    return fail(err, -EPROTO, "TLS failed: %s",
                ERR_reason_error_string(ERR_peek_error()) ?: "the connection closed");
}

static void decrypt(struct side *side)
{
    buf_truncate(&side->plain, 0);
    side->taken_bytes = 0;
    ERR_clear_error();
    while (!side->is_tls_over && side->plain.len < SLICE_BYTES) {
        char *room = buf_reserve(&side->plain, SSL3_RT_MAX_PLAIN_LENGTH);
        int count = room ? SSL_read(side->tls, room, SSL3_RT_MAX_PLAIN_LENGTH) : 0;
        if (count > 0) {
            buf_commit(&side->plain, (size_t)count);
            continue;
        }
        int code = room ? SSL_get_error(side->tls, count) : SSL_ERROR_SSL;
        if (code == SSL_ERROR_WANT_READ)
            return;
        side->is_tls_over = true;
        side->is_broken |= code != SSL_ERROR_ZERO_RETURN;
    }
}

struct span side_peek(struct side *side)
{
    if (side->tls && side->taken_bytes == side->plain.len)
        decrypt(side);
    if (side->tls)
        return span_skip(buf_span(&side->plain), side->taken_bytes);
    size_t len = evbuffer_get_contiguous_space(side->received);
    /* The first chunk can be empty, and pulling up one byte skips it. */
    if (!len && evbuffer_get_length(side->received))
        len = 1;
    len = MIN(len, (size_t)FULL_BYTES);
    const char *data = len ? (const char *)evbuffer_pullup(side->received, (ssize_t)len) : NULL;
    return data ? (struct span){ data, len } : span_of("");
}

void side_take(struct side *side, size_t len)
{
    if (side->tls)
        side->taken_bytes += len;
    else
        evbuffer_drain(side->received, len);
}

bool side_is_over(struct side *side)
{
    return !side_peek(side).len && (side->tls ? side->is_tls_over : side->has_ended);
}

int side_read_http(struct side *side, struct http_reader *reader, struct error *err)
{
    if (side_is_over(side)) {
        if (side->is_broken)
            return fail(err, -EPIPE, "the connection broke");
        int rc = http_read_end(reader, err);
        return rc < 0 ? rc : 1;
    }
    struct span bytes = side_peek(side);
    ssize_t count = bytes.len ? http_read(reader, bytes, err) : 0;
    if (count < 0)
        return (int)count;
    side_take(side, (size_t)count);
    return bytes.len > 0;
}

void side_write(struct side *side, struct span bytes)
{
    size_t written;
    if (!side->tls)
        add_output(side, bytes);
    else if (bytes.len && !SSL_write_ex(side->tls, bytes.data, bytes.len, &written))
        side->is_broken = true;
}

void side_write_buf(struct side *side, const struct buf *bytes)
{
    if (bytes->failed)
        side->is_broken = true;
    else
        side_write(side, buf_span(bytes));
}

/* In one write, so that it is not three records. No bytes make the last chunk. */
static void write_chunk(struct side *side, struct span bytes)
{
    auto_buf struct buf chunk = { 0 };
    buf_reserve(&chunk, bytes.len + 32);
    buf_printf(&chunk, "%zx\r\n", bytes.len);
    buf_add_span(&chunk, bytes);
    buf_add_str(&chunk, "\r\n");
    side_write_buf(side, &chunk);
}

void side_write_body(struct side *side, struct span bytes, bool is_chunked, bool is_last)
{
    if (!is_chunked)
        side_write(side, bytes);
    else if (bytes.len)
        write_chunk(side, bytes);
    if (is_chunked && is_last)
        write_chunk(side, span_of(""));
}

bool side_is_full(const struct side *side)
{
    return side->output && evbuffer_get_length(side->output) >= FULL_BYTES;
}

bool side_is_flooded(const struct side *side)
{
    return evbuffer_get_length(side->received) >= FULL_BYTES;
}

bool side_is_drained(const struct side *side)
{
    return !side->output || !evbuffer_get_length(side->output);
}

void side_free(struct side *side)
{
    side->output = NULL;
    SSL_free(take_pointer(&side->tls));
    bytes_free(&side->received);
    buf_free(&side->plain);
}
