/* A client's socket, with or without TLS. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <openssl/ssl.h>

struct transport {
    int fd;
    SSL *tls;
    short wanted; /* After -EAGAIN, what to poll for. */
};

int transport_load_certificate(const char *certificate, const char *private_key, SSL_CTX **out,
                               struct error *err);

/* Since 1970. */
uint64_t transport_certificate_expiry_seconds(const SSL_CTX *context);

/* As read() and write(), but with a negative errno. Neither blocks. */
ssize_t transport_read(struct transport *transport, char *out, size_t room);
ssize_t transport_write(struct transport *transport, struct span bytes);

/* Writes what it can from the front of `output`. Returns 0 once that is empty. */
int transport_flush(struct transport *transport, struct buf *output);

/* Tells the client that there is no more. */
void transport_end(struct transport *transport);
void transport_close(struct transport *transport);
