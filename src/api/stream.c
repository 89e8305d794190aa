#include "api/stream.h"

#include "api/reply.h"
#include "base/time.h"

enum {
    TURN_US = 500
};

void *request_stream_begin(struct request *r, const struct stream_type *type, size_t size,
                           enum stream_at_stop at_stop)
{
    void *state = calloc(1, size);
    if (state)
        r->stream = (struct request_stream){ type, state, at_stop, .result = STREAM_HAS_MORE };
    return state;
}

static int step_as_large(struct request *r, void *state)
{
    handler_fn *const *handle = state;
    if (r->stream.is_large)
        return (*handle)(r);
    r->stream.is_large = true;
    return STREAM_HAS_MORE;
}

int request_answer_as_large(struct request *r, handler_fn *handle)
{
    static const struct stream_type type = { step_as_large };
    handler_fn **state = request_stream_begin(r, &type, sizeof(*state), STOP_AWAITS_STREAM);
    if (!state)
        return fail_memory(&r->err);
    *state = handle;
    return 0;
}

int request_stream_wait(struct request *r, int fd, uint64_t wake_us)
{
    r->stream.fd = fd;
    r->stream.wake_us = wake_us;
    return STREAM_WAITS;
}

static void take_step(struct request *r)
{
    r->stream.result = r->stream.type->step(r, r->stream.state);
    if (r->stream.result < 0)
        reply_failure(r, r->stream.result);
}

/* Returns true, as the stream has then ended. */
static bool give_up(struct request *r, int error)
{
    struct connection *connection = r->connection;
    if (r->stream.result > STREAM_IS_COMPLETE && error != ERR_CALLER_GONE)
        reply_failure(r, error);
    else
        buf_free(&connection->output);
    if (error == ERR_CALLER_GONE && !r->status)
        r->status = request_status(r, error)->http_status;
    connection->closes = true;
    r->stream.result = error;
    return true;
}

/* -EAGAIN if there is more, which the client or this turn has no room for. */
static int send_output(struct request *r, uint64_t until_us)
{
    struct connection *connection = r->connection;
    for (;;) {
        int rc = transport_flush(&connection->transport, &connection->output);
        if (rc < 0 && rc != -EAGAIN)
            return fail(&r->err, ERR_CALLER_GONE, "the client has gone");
        if (rc < 0 || !spool_has_more(&r->stream.spool))
            return rc;

        rc = spool_take_piece(&r->stream.spool, &connection->output, &r->err);
        if (rc < 0)
            return rc;
        if (monotonic_us() >= until_us)
            return -EAGAIN;
    }
}

bool request_stream_advance(struct request *r)
{
    struct request_stream *stream = &r->stream;
    struct connection *connection = r->connection;
    if (stream->failure)
        return give_up(r, stream->failure);

    bool was_large = stream->is_large;
    bool may_step = stream->need != STREAM_NEEDS_CLIENT;
    uint64_t until_us = monotonic_us() + TURN_US;
    do {
        if (may_step)
            take_step(r);
        int rc = send_output(r, until_us);
        if (rc == -EAGAIN) {
            stream->need = STREAM_NEEDS_CLIENT;
            return false;
        }
        if (rc < 0)
            return give_up(r, rc);
    } while (may_step && stream->result == STREAM_HAS_MORE && stream->is_large == was_large &&
             monotonic_us() < until_us);

    buf_free(&connection->output);
    stream->need = stream->result == STREAM_WAITS ? STREAM_NEEDS_SOURCE : STREAM_NEEDS_TURN;
    return stream->result <= STREAM_IS_COMPLETE;
}

void request_stream_end(struct request *r)
{
    if (r->stream.type && r->stream.type->release)
        r->stream.type->release(r->stream.state);
    free(r->stream.state);
    spool_clear(&r->stream.spool);
    r->stream = (struct request_stream){ 0 };
}
