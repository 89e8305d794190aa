/* The operator's private certificate authorities, which gateways and guests trust for servers. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* In the state folder. */
#define AUTHORITIES_FILE "upstream-ca.pem"

/*
 * Adds the file's certificates in PEM, written afresh, so that a key beside them reaches no guest.
 * Adds nothing if there is no such file.
 */
int network_read_authorities(struct buf *pem, struct error *err);
