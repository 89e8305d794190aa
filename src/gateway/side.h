/* The guest's or the server's side of a connection: its buffers and its TLS, but no socket. */
#pragma once

#include "base/error.h"
#include "http/reader.h"

#include <event2/buffer.h>
#include <openssl/ssl.h>

struct side {
    struct evbuffer *received;
    struct evbuffer *output; /* Borrowed. While it is NULL, what is written is dropped. */
    bool has_ended;          /* Nothing more will be received. */
    bool is_broken;          /* What was received may not be all, or a write has failed. */
    SSL *tls;
    bool is_tls_over;
    struct buf plain;
    size_t taken_bytes; /* How much of `plain` side_take() has taken. */
};

/* It takes `tls`, which may be NULL. The side must not move afterwards. */
bool side_start_tls(struct side *side, SSL *tls);

/* 1 once it is complete, 0 until then, or -EPROTO. */
int side_handshake(struct side *side, struct error *err);

/* Some of the next input, decrypted. It lasts until side_take(). */
struct span side_peek(struct side *side);
void side_take(struct side *side, size_t len);

/* Whether all the input has been taken, and no more will come. */
bool side_is_over(struct side *side);

/* Gives a reader the next input. Returns 1, 0 if there is none yet, or as http_read() fails. */
int side_read_http(struct side *side, struct http_reader *reader, struct error *err);

void side_write(struct side *side, struct span bytes);

/* Fails the side if the buffer has failed. */
void side_write_buf(struct side *side, const struct buf *bytes);
void side_write_body(struct side *side, struct span bytes, bool is_chunked, bool is_last);

/* Whether to stop writing to it, and whether to stop receiving for it. */
bool side_is_full(const struct side *side);
bool side_is_flooded(const struct side *side);
bool side_is_drained(const struct side *side);

void side_free(struct side *side);
