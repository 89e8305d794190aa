/* IP addresses and ranges. IPv4 is kept in its mapped form, so that an address has one spelling. */
#pragma once

#include "base/buf.h"

#include <netinet/in.h>

struct address {
    uint8_t bytes[16];
};

struct subnet {
    struct address base;
    unsigned bits; /* The prefix's length out of 128, also for IPv4. */
};

enum {
    V4_OFFSET_BITS = 96
};

struct address address_from_v4(uint32_t host_order);
bool address_is_v4(const struct address *address);
uint32_t address_to_v4(const struct address *address);

/* Only the standard forms: "127.1" and "0x7f.0.0.1" are no addresses. */
bool address_parse(struct span text, struct address *out);
void address_format(const struct address *address, char out[INET6_ADDRSTRLEN]);

/* The IPv4 address that a NAT64 one leads to, and otherwise the address itself. */
struct address address_behind_nat64(const struct address *address);

/* The same, and also for 6to4. */
struct address address_unwrap(const struct address *address);

/* "ADDRESS/BITS", with no bit set past those, or one address. */
bool subnet_parse(struct span text, struct subnet *out);

/* An IPv6 range holds no IPv4 address. */
bool subnet_contains(const struct subnet *subnet, const struct address *address);

/* NULL for a public address. Otherwise why it is not, and in `bits` how wide that range is. */
const char *address_special(const struct address *address, unsigned *bits);
