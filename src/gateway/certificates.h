/* The sandbox's certificate authority. Its key is made here, and is nowhere but in this memory. */
#pragma once

#include "base/error.h"
#include "policy/host.h"

#include <openssl/ssl.h>

int certificates_create_ca(struct error *err);
void certificates_add_ca(struct buf *pem);

/* The server's end of TLS, with a new certificate for this host. NULL if memory runs out. */
SSL *certificates_impersonate(const struct host *host);
