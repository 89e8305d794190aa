/* One client for both proxies. Only the way that its bytes travel differs. */
#pragma once

#include "channel/channel.h"

#include <event2/event.h>

struct client_spec {
    struct event_base *loop;
    struct channel *channel; /* NULL for a socket. */
    uint32_t address;
    uint16_t port;
    /* With no requests it reads the origin's bare stream, and otherwise speaks HTTP over TLS. */
    size_t request_count, body_bytes;
};

/* Returns the time that it took, in ms. It exits unless every byte and status was right. */
double client_run(const struct client_spec *spec);
