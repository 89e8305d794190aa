/* The operator's HTTPS_PROXY, which is asked for a tunnel in place of each connection. */
#pragma once

#include "policy/decide.h"
#include "protocol/gateway.h"

struct proxy {
    struct host host;
    uint16_t port; /* Zero for no proxy. */
    bool resolves; /* The proxy resolves names, so the gateway never sees their addresses. */
    struct buf credentials, exceptions;
};

/* `out` needs proxy_free() either way. No message quotes the URL, which may hold a password. */
int proxy_parse(struct proxy *out, const struct policy_order *order, struct error *err);
void proxy_free(struct proxy *proxy);

/* False where there is no proxy, or NO_PROXY names the destination. */
bool proxy_serves(const struct proxy *proxy, const struct destination *to);

/* For the destination's address if it has one, and otherwise for its name. */
void proxy_add_request(const struct proxy *proxy, const struct destination *to, struct buf *out);
