/* Server-sent events, as the HTML standard reads them. Bytes go in, and events come out. */
#pragma once

#include "base/buf.h"

#define EVENT_STREAM_TYPE "text/event-stream"

struct events {
    void (*on_event)(void *data, struct span type, struct span text);
    void *data;

    struct buf last_id; /* Of the last whole event that had one. */
    uint64_t retry_ms;  /* The pause that the server wants before a reconnection. */

    struct buf line, type, text, id; /* Of the event that is being read. */
    bool has_id, follows_return;
};

/* False if an event has grown past `max_bytes`, or memory has run out. */
bool events_read(struct events *events, struct span bytes, size_t max_bytes);

/* Drops the half of an event that a broken connection has left. */
void events_restart(struct events *events);

void events_free(struct events *events);
