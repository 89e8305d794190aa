/*
 * The event loop's side of streams: waiting for them, and giving them turns. A tenant's streams
 * take turns among themselves, so however many it has, they use only its share of the threads and
 * memory. Only the event loop calls this.
 */
#pragma once

#include "api/connection.h"
#include "base/thread_pool.h"

struct event_base;

/* A loop in which streams give way to new requests. */
int streams_create_loop(struct event_base **out, struct error *err);

int streams_set_up(struct event_base *loop, struct service *service, struct error *err);

/* Takes a connection whose request has become a stream, and runs `on_end` once that has ended. */
void streams_adopt(struct connection *connection, struct work *on_end);

/* Ends those that a stop ends. */
void streams_begin_stop(void);

/* Ends each as if its client had gone. The loop must go on for that to happen. */
void streams_cut_all(void);

/* Whether a stop has any left to wait for. */
bool streams_are_awaited(void);
