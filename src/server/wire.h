/* A client's socket, with or without TLS. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <openssl/ssl.h>

struct wire {
    int fd;
    SSL *tls;
    short wanted; /* After -EAGAIN, what to poll for. */
};

int wire_load_certificate(const char *certificate, const char *private_key, SSL_CTX **out,
                          struct error *err);

/* As read() and write(), but with a negative errno. Neither blocks. */
ssize_t wire_read(struct wire *wire, char *out, size_t room);
ssize_t wire_write(struct wire *wire, struct span bytes);

/* Writes what it can from the front of `output`. Returns 0 once that is empty. */
int wire_flush(struct wire *wire, struct buf *output);

/* Tells the client that there is no more. */
void wire_end(struct wire *wire);
void wire_close(struct wire *wire);
