/*
 * A host is a name or an address, as text in its one canonical form. Whatever names one, a policy,
 * a DNS question, a TLS hello or a Host header, goes through here before anything compares it.
 */
#pragma once

#include "policy/address.h"

enum {
    HOST_SIZE = 253 + 1,
    AUTHORITY_SIZE = HOST_SIZE + sizeof("[]:65535")
};

struct host {
    char text[HOST_SIZE];
    bool is_address;
};

/* Names must be ASCII, as every protocol has them. */
bool host_parse(struct span text, struct host *out);

/* The same for what a person wrote, which may be an international name. */
bool host_parse_written(struct span text, struct host *out);

struct host host_of_address(const struct address *address);

/* Splits "HOST", "HOST:PORT" or "[IPV6]:PORT". `port` is empty if there is none. */
bool authority_split(struct span text, struct span *host, struct span *port);

/* Accepts a port from 1 to 65535. */
bool port_parse(struct span text, uint16_t *out);

struct authority {
    char text[AUTHORITY_SIZE];
};

/* Without a port if that is zero. */
struct authority authority_of(const struct host *host, uint16_t port);

/* `pattern` is a host, "*." and a name for all its subdomains, or "*". */
bool host_matches(const char *pattern, const struct host *host);
