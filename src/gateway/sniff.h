/* Detects a connection's protocol from the first bytes that its client sends. */
#pragma once

#include "base/buf.h"

enum {
    MAX_SNIFF_BYTES = 16 * 1024
};

enum protocol {
    PROTOCOL_UNDECIDED, /* It may yet be HTTP. Never for MAX_SNIFF_BYTES or more. */
    PROTOCOL_TLS,
    PROTOCOL_HTTP,
    PROTOCOL_SSH,
    PROTOCOL_OTHER
};

enum protocol sniff(struct span first);
