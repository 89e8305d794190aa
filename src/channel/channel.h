/*
 * Many byte streams over one connection, each with its own flow control. It is HTTP/2 without the
 * HTTP, and has no socket: bytes go in, and callbacks and bytes come out. The peer may be hostile.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <event2/buffer.h>

enum {
    /* What a peer can still send on a stream once it is paused. */
    STREAM_WINDOW_BYTES = 1024 * 1024
};

struct channel;
struct stream;

/* Any of these may be NULL, and any may close its stream. */
struct stream_handler {
    void (*on_data)(void *owner, struct span bytes);
    void (*on_end)(void *owner);   /* The peer will send no more. */
    void (*on_room)(void *owner);  /* Output has left, and the stream is not full. */
    void (*on_close)(void *owner); /* The stream has gone, and not by stream_close(). */
};

/* With `on_stream`, the peer opens the streams, and without it only this side can. NULL if OOM. */
struct channel *channel_new(void (*on_stream)(struct stream *stream));

/* Closes every stream, with its callback. */
void channel_free(struct channel *channel);

/* `wake` is called whenever channel_output() may have more to give. */
void channel_set_waker(struct channel *channel, void (*wake)(void *data), void *data);

/* After -EPROTO from either of these, the channel is good only for freeing. */
int channel_receive(struct channel *channel, struct span bytes, struct error *err);
int channel_output(struct channel *channel, struct evbuffer **output, struct error *err);

/* NULL if memory or stream numbers have run out. */
struct stream *channel_open(struct channel *channel);

void stream_own(struct stream *stream, const struct stream_handler *handler, void *owner);

/* What is added to this buffer gets sent. Stop adding while the stream is full. */
struct evbuffer *stream_output(struct stream *stream);
bool stream_is_full(const struct stream *stream);

/* Tells the peer, after the output so far, that there is no more. */
void stream_end(struct stream *stream);

void stream_pause(struct stream *stream, bool paused);

/* Ends the whole channel, whose next call fails with this fixed text. */
void stream_refuse(struct stream *stream, const char *fault);

/* Drops unsent output and resets the stream. No callback follows. It copes with NULL. */
void stream_close(struct stream *stream);
