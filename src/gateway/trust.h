/*
 * Verifying real servers, by the roots in OpenSSL's default file and folders, and by the
 * operator's, which the supervisor gives as standard input.
 */
#pragma once

#include "policy/host.h"

#include <openssl/ssl.h>

/* Before the jail, which has none of those files. They are parsed when they are first needed. */
void trust_read_roots(void);

/* The client's end of TLS, which accepts only this host. NULL if memory runs out. */
SSL *trust_connect(const struct host *host);
