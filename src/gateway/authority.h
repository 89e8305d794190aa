/* The sandbox's certificate authority. Its key is made here, and is nowhere but in this memory. */
#pragma once

#include "base/error.h"
#include "policy/host.h"

#include <openssl/ssl.h>

int authority_create(struct error *err);
void authority_add_certificate(struct buf *pem);

/* The server's end of TLS, with a new certificate for this host. NULL if memory runs out. */
SSL *authority_impersonate(const struct host *host);
