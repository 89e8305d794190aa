/*
 * Many byte streams over one connection, each with its own flow control. It is HTTP/2 without the
 * HTTP, and has no socket: bytes go in, and callbacks and bytes come out. The peer may be hostile.
 *
 * A stream that has an id outlives the connection. Each side keeps the last window of what it has
 * sent, which is all that can be in flight. On the next connection the opener names the stream,
 * each side says how many bytes it has received, and the other sends the rest again.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/reader.h"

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

/*
 * The same, for a protocol that has versions. The side that accepts streams announces `newest` in
 * the first frame of each connection. The other fails with -EPROTONOSUPPORT if that is not in its
 * own range. It does not wait for that frame, so the check costs no round trip.
 */
struct channel *channel_new_versioned(void (*on_stream)(struct stream *stream), uint32_t oldest,
                                      uint32_t newest);

/*
 * Forgets the connection, wherever in a frame it was, and starts a new one. Streams without an id
 * close. The side that opens streams attaches the others again, and until then they are detached:
 * they take output as usual, and send none. If this fails, so does the channel's next call.
 */
void channel_restart(struct channel *channel);

/* Closes the streams that the peer has not attached again, with their callbacks. */
void channel_close_detached(struct channel *channel);

/* Closes every stream, with its callback. */
void channel_free(struct channel *channel);

/* `wake` is called whenever channel_output() may have more to give. */
void channel_set_waker(struct channel *channel, void (*wake)(void *data), void *data);

/* After a failure of either of these, the channel is good only for freeing. */
int channel_receive(struct channel *channel, struct span bytes, struct error *err);
int channel_output(struct channel *channel, struct evbuffer **output, struct error *err);

/* NULL if memory or stream numbers have run out. */
struct stream *channel_open(struct channel *channel);

/* The same, for a stream that outlives the connection unless `id` is zero. No id is used twice. */
struct stream *channel_open_with_id(struct channel *channel, uint64_t id);

/* Adds all that this side knows of a stream that has an id, for another process to go on with. */
void stream_encode(const struct stream *stream, struct buf *out);

/* It is detached until the next channel_restart(). NULL if that is malformed, or memory runs out.
 */
struct stream *stream_decode(struct channel *channel, struct reader *in);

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
