/* A connected socket on an event loop, with a buffer for its output. */
#pragma once

#include "base/buf.h"

#include <event2/buffer.h>
#include <event2/event.h>

struct peer;

struct peer_handler {
    void (*on_input)(void *owner, struct span bytes);
    /* It has sent all that it will. Without this handler, that counts as gone. */
    void (*on_end)(void *owner);
    void (*on_room)(void *owner);
    /* The peer is freed after this. */
    void (*on_gone)(void *owner);
};

/* Takes the descriptor, even when it returns NULL. */
struct peer *peer_new(struct event_base *loop, int fd, const struct peer_handler *handler,
                      void *owner);

void peer_own(struct peer *peer, const struct peer_handler *handler, void *owner);

/* What is added to this buffer gets sent. */
struct evbuffer *peer_output(struct peer *peer);
bool peer_is_full(const struct peer *peer);

void peer_pause(struct peer *peer, bool paused);

/* After the output so far: shuts down that direction, or with `closes` lets go of the peer. */
void peer_end(struct peer *peer, bool closes);

/* Lets go of it, and resets the connection so that what is missing cannot go unnoticed. */
void peer_abort(struct peer *peer);

/* How many there are, with those that are only sending their last bytes. */
size_t peer_count(void);
