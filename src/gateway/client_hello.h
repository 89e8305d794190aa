/* The name in a TLS client's first message, as OpenSSL reads it. */
#pragma once

#include "policy/host.h"

enum {
    MAX_HELLO_BYTES = 32 * 1024
};

/* 1 with the name, which is empty if it has none, 0 if more is needed, or -EBADMSG. */
int client_hello_read(struct span bytes, struct host *name);
