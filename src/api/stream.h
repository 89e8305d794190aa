/*
 * A stream is a request that has given up its thread. It goes on in short steps, each on whichever
 * thread is free, and between them the server's event loop waits for it. A step may use the store,
 * but waits for neither the client nor a guest. What it replies is sent after it has returned.
 */
#pragma once

#include "api/spool.h"

#include <stddef.h>
#include <stdint.h>

struct request;

/* How often a stream that is silent shows that it is alive. */
#define HEARTBEAT_US UINT64_C(15000000)

enum {
    /* An answer that takes more to make is a large one. */
    LARGE_ANSWER_BYTES = 32 * 1024
};

/* What a step returns, unless it fails. */
enum {
    STREAM_IS_COMPLETE,
    STREAM_WAITS,
    STREAM_HAS_MORE
};

/* What a server that is stopping does with it. */
enum stream_at_stop {
    STOP_ENDS_STREAM,
    STOP_AWAITS_STREAM,
    STOP_LEAVES_STREAM /* It is cut only as the process ends, so its client retries the next. */
};

struct stream_type {
    int (*step)(struct request *r, void *state);
    void (*release)(void *state); /* May be NULL. */
};

/* What the event loop is to wait for. */
enum stream_need {
    STREAM_NEEDS_TURN,
    STREAM_NEEDS_SOURCE,
    STREAM_NEEDS_CLIENT
};

struct request_stream {
    const struct stream_type *type; /* NULL for a request that is no stream. */
    void *state;
    enum stream_at_stop at_stop;

    /* A step sets these. After STREAM_WAITS, the next comes once `fd` is readable, or then. */
    int fd;
    uint64_t wake_us;
    bool is_large; /* Its next step makes a large answer, so it waits for its tenant's last one. */

    struct spool spool; /* What follows the connection's output. */
    enum stream_need need;
    int result;  /* Of the last step. */
    int failure; /* From the event loop, with the request's `err`. It ends the stream. */
};

/*
 * For a handler, which returns 0 or an error afterwards. The result is the stream's state, with
 * `size` bytes of zeros, or NULL if memory has run out. It is released however the request ends.
 */
void *request_stream_begin(struct request *r, const struct stream_type *type, size_t size,
                           enum stream_at_stop at_stop);

/*
 * For a handler that only reads, and finds that its answer is costly. `handle` makes that answer
 * later, as a large one, with `is_large` set.
 */
int request_answer_as_large(struct request *r, int (*handle)(struct request *r));

/* For a step to return. */
int request_stream_wait(struct request *r, int fd, uint64_t wake_us);

/* Takes steps, and writes, for a moment. False while the stream has yet to end. */
bool request_stream_advance(struct request *r);

void request_stream_end(struct request *r);
