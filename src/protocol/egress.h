/*
 * What a guest's relay and its gateway say on the egress channel. The relay opens a stream for each
 * TCP connection, and sends where that was going and then its bytes. A reset aborts it.
 */
#pragma once

#include "base/buf.h"

#define EGRESS_PORT_NAME "egress"

/* From the range that is set aside for benchmarks, which no network should be using. */
#define GUEST_ADDRESS UINT32_C(0xc6120001)    /* 198.18.0.1 */
#define RESOLVER_ADDRESS UINT32_C(0xc6120002) /* The gateway, for DNS as it goes over TCP. */
#define RESOLVER_TEXT "198.18.0.2"
#define RELAY_ADDRESS UINT32_C(0xc6120003) /* Only inside the guest, for containers. */
#define FIRST_STAND_IN UINT32_C(0xc6120100)
#define STAND_IN_COUNT (UINT32_C(0xc613ff00) - FIRST_STAND_IN)

enum {
    EGRESS_VSOCK_PORT = 2,
    DNS_PORT = 53,
    MAX_DNS_BYTES = 4096,
    /* An IPv6 address, with IPv4 in its mapped form, and a u32 port. */
    EGRESS_HEADER_BYTES = 16 + 4
};

static inline void egress_header_encode(struct buf *out, const uint8_t address[16], uint16_t port)
{
    buf_add(out, address, 16);
    buf_add_u32(out, port);
}
