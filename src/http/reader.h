/*
 * Reads one HTTP/1.0 or 1.1 message from an untrusted peer, with no socket. What two programs could
 * frame differently is refused and never repaired. Trailers and chunk extensions are dropped.
 */
#pragma once

#include "base/error.h"
#include "http/head.h"

#include <llhttp.h>

enum {
    HTTP_MAX_HEAD_BYTES = 64 * 1024,
    HTTP_MAX_FIELDS = 256
};

enum http_expectation {
    HTTP_A_REQUEST,
    HTTP_A_RESPONSE,
    HTTP_A_BARE_RESPONSE /* A response to HEAD or CONNECT, which never has a body. */
};

/* It must not move once it has started. */
struct http_reader {
    struct http_head head;
    bool has_head, is_complete;
    enum http_expectation expectation;
    llhttp_t parser;
    void (*on_body)(void *owner, struct span bytes);
    void *owner;
};

/* Frees the last message, if there was one. Zero is a valid reader to start or to free. */
void http_reader_start(struct http_reader *reader, enum http_expectation expectation,
                       void (*on_body)(void *owner, struct span bytes), void *owner);
void http_reader_free(struct http_reader *reader);

/*
 * Takes bytes, and stops after the head and after the message. Returns how many it took, -EBADMSG,
 * -EMSGSIZE for a head past the limits, or -ENOMEM.
 */
ssize_t http_read(struct http_reader *reader, struct span bytes, struct error *err);

/* The input has ended. -EPIPE unless that completes the message. */
int http_read_end(struct http_reader *reader, struct error *err);
