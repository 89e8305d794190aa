/* A connection to a real server. Nothing is dialled but an address that has just been allowed. */
#pragma once

#include "channel/peer.h"
#include "gateway/gateway.h"
#include "gateway/resolver.h"
#include "gateway/side.h"

struct upstream {
    struct destination to; /* With the address, once one has been chosen. */
    struct side side;
    bool uses_tls, is_open, is_over_limit;
    struct refusal refusal;

    bool (*stage)(struct upstream *upstream);
    struct lookup *lookup, *proxy_lookup;
    size_t tried_count;
    bool is_proxied, is_overdue, has_connected;
    int fd, last_error;
    struct event *writable, *timer;
    struct peer *peer;
    struct http_reader tunnel;
    void (*wake)(void *owner);
    void *owner;
};

/* `wake` is called whenever something has changed, and must do nothing at once. NULL if OOM. */
struct upstream *upstream_new(const struct destination *to, bool uses_tls,
                              void (*wake)(void *owner), void *owner);

/* Goes as far as it can, and returns `is_open`. A failure is logged, and sets `refusal`. */
bool upstream_advance(struct upstream *upstream);

/* Reads from the server, or stops, by how much is waiting. */
void upstream_apply_backpressure(struct upstream *upstream);

/* Tells the server, after the output so far, that there is no more. */
void upstream_end(struct upstream *upstream);

/* With `aborts`, or with output left, the server sees a reset. It copes with NULL. */
void upstream_free(struct upstream *upstream, bool aborts);
