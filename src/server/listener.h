/* Connections, while no request is being served on them. Only the event loop calls this. */
#pragma once

#include "http/reader.h"
#include "server/threads.h"
#include "server/wire.h"

#include <netdb.h>

struct connection;

struct door {
    /* On a thread, once a head has come. It leaves what it has not written in `output`. */
    void (*serve)(struct connection *connection);
    SSL_CTX *tls;
    char url[128]; /* Once it is open. */
    uint16_t port;
    bool is_loopback;
    struct event *listener;
};

struct connection {
    TAILQ_ENTRY(connection) link;
    struct errand errand;
    const struct door *door;
    struct wire wire;
    char peer[INET6_ADDRSTRLEN];
    struct event *event;
    uint64_t deadline_us;
    struct http_reader reader;
    struct buf input; /* What the reader has yet to take. */
    struct buf body;  /* What it has made of that. */
    struct buf output;
    bool closes, is_lingering, has_begun;
};

/* `address` is HOST:PORT, where port 0 picks a free one. */
int door_open(struct door *door, struct event_base *loop, const char *address, struct error *err);

/* It takes no more connections, and closes those that have no request under way. */
void door_close(struct door *door);

/* For any thread. */
size_t connection_count(void);
