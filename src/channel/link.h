/* Carries a channel over a non-blocking descriptor, on an event loop. */
#pragma once

#include "channel/channel.h"

#include <event2/event.h>

/* Frees the event, if there is one. */
static inline void event_clear(struct event **event)
{
    if (*event)
        event_free(take_pointer(event));
}

/* The same, and it closes the event's descriptor. */
static inline void event_close(struct event **event)
{
    int fd = *event ? event_get_fd(*event) : -1;
    event_clear(event);
    close_fd(&fd);
}

struct channel_link;

/*
 * It borrows the descriptor and the channel. `on_fault` is called once, from the loop, with -EPIPE
 * if the peer has gone, or else with the channel's own failure. NULL if memory runs out.
 */
struct channel_link *link_new(struct event_base *loop, int fd, struct channel *channel,
                              void (*on_fault)(void *data, int code, const char *message),
                              void *data);
void link_free(struct channel_link *link);

enum {
    HANDSHAKE_TEXT_SIZE = 64
};

/*
 * What is said on a descriptor before a link takes it over. Any of these may be empty. All that
 * arrives before `awaited` is dropped, and nothing after it is read. Its first byte must not recur
 * in it.
 */
struct handshake_texts {
    char opening[HANDSHAKE_TEXT_SIZE], awaited[HANDSHAKE_TEXT_SIZE], closing[HANDSHAKE_TEXT_SIZE];
};

struct handshake;

/*
 * `on_done` is called once, from the loop, with 0, -EPIPE if the peer has gone, or -EPROTO if it
 * sends more than an earlier connection can have left. The caller sets the deadline, and frees the
 * handshake. NULL if memory runs out.
 */
struct handshake *handshake_new(struct event_base *loop, int fd,
                                const struct handshake_texts *texts,
                                void (*on_done)(void *data, int code), void *data);
void handshake_free(struct handshake *handshake);
