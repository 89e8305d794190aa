/* The sandbox's certificate authority. Only its own guest, and the copies of that, trust it. */
#pragma once

#include "base/error.h"
#include "policy/host.h"

#include <openssl/ssl.h>

/* Before the jail. */
int certificates_prepare(struct error *err);

/* The first adds the fields of REPORT_AUTHORITY, and the second takes those. */
int certificates_create_ca(struct buf *report, struct error *err);
int certificates_restore_ca(struct span key, struct span certificate, struct error *err);

/* The server's end of TLS, with a new certificate for this host. NULL if memory runs out. */
SSL *certificates_impersonate(const struct host *host);
