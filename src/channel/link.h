/* Carries a channel over a non-blocking descriptor, on an event loop. */
#pragma once

#include "channel/channel.h"

#include <event2/event.h>

struct link;

/*
 * It borrows the descriptor and the channel. `on_fault` is called once, from the loop, with -EPIPE
 * if the peer has gone or -EPROTO if it broke the rules. NULL if memory runs out.
 */
struct link *link_new(struct event_base *loop, int fd, struct channel *channel,
                      void (*on_fault)(void *data, int code, const char *message), void *data);
void link_free(struct link *link);
