/* Connections, while no request is being served on them. Only the event loop calls this. */
#pragma once

#include "api/connection.h"

struct event_base;

struct listener {
    /* On a thread, once a head has come. It leaves what it has not written in `output`. */
    void (*serve)(struct connection *connection);
    const struct server *server;
    SSL_CTX *tls;
    char url[128]; /* Once it is open. */
    uint16_t port;
    bool is_loopback;
    struct event *event;
};

/* `address` is HOST:PORT, where port 0 picks a free one. */
int listener_open(struct listener *listener, struct event_base *loop, const char *address,
                  struct error *err);

/* The same for a socket that is listening already, and does not block. */
int listener_adopt(struct listener *listener, struct event_base *loop, int fd, struct error *err);

/* The same for one that has no address to give, such as a Unix socket. */
int listener_accept_on(struct listener *listener, struct event_base *loop, int fd,
                       struct error *err);

/* For all listeners together. Beyond that, a new connection replaces the one longest idle. */
void listeners_limit(size_t connection_count);

/* It takes no more connections, and closes those that have no request under way. */
void listener_close(struct listener *listener);
