/* A run's timeline, as lines of JSON. It is read a page at a time, as the client takes it. */
#include "api/native/native.h"
#include "base/json.h"
#include "base/time.h"
#include "service/runs/runs.h"

enum {
    /* A client that stops reading leaves this much in the server, and the rest of one event. */
    PAGE_BYTES = 8 * 1024
};

struct event_stream {
    struct run_watch watch;
    bool follows;
    uint64_t after, left_count;
    uint64_t heartbeat_us;
};

struct event_page {
    struct event_stream *stream;
    struct buf lines;
};

static bool add_event(const struct run_event *event, void *data)
{
    struct event_page *page = data;
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_count_member(&json, "number", event->number);
    json_add_count_member(&json, "timeMs", event->time_ms);
    json_add_span_member(&json, "type", event->type);
    run_add_members(&json, event->json);
    buf_add_char(&json, '}');
    reply_add_line(&page->lines, &json);

    page->stream->after = event->number;
    return --page->stream->left_count && page->lines.len < PAGE_BYTES;
}

/* With a line feed now and then, so that nothing between takes the stream for dead. */
static int await_more(struct request *r, struct event_stream *stream)
{
    uint64_t now_us = monotonic_us();
    if (now_us >= stream->heartbeat_us) {
        stream->heartbeat_us = now_us + HEARTBEAT_US;
        reply_piece(r, span_of("\n"));
    }
    return request_stream_wait(r, stream->watch.fd, stream->heartbeat_us);
}

static int step(struct request *r, void *state)
{
    struct event_stream *stream = state;
    int rc = run_take_change(r, &stream->watch);
    if (rc < 0)
        return rc;

    struct event_page page = { stream };
    enum run_state run_state;
    rc = runs_list_events(r->service, &r->caller, r->parameters[0], stream->after, add_event, &page,
                          &run_state, &r->err);
    auto_buf struct buf lines = page.lines;
    if (rc < 0)
        return rc;
    if (lines.failed)
        return fail_memory(&r->err);

    if (!r->status)
        reply_begin(r, NDJSON_TYPE);
    rc = reply_piece(r, buf_span(&lines));
    if (rc < 0)
        return rc;

    if (stream->left_count && lines.len >= PAGE_BYTES)
        return STREAM_HAS_MORE;
    if (!stream->left_count || !stream->follows || run_state_has_ended(run_state))
        return reply_end(r);
    return await_more(r, stream);
}

static void release(void *state)
{
    run_watch_end(&((struct event_stream *)state)->watch);
}

int get_run_events(struct request *r)
{
    static const struct stream_type type = { step, release };
    int rc = query_refuse_others(r, "after limit follow");
    if (rc < 0)
        return rc;

    bool follows = false;
    rc = query_flag(r, "follow", &follows);
    if (rc < 0)
        return rc;

    struct event_stream *stream = request_stream_begin(
        r, &type, sizeof(*stream), follows ? STOP_ENDS_STREAM : STOP_AWAITS_STREAM);
    if (!stream)
        return fail_memory(&r->err);
    *stream = (struct event_stream){ .follows = follows,
                                     .left_count = INT64_MAX,
                                     .heartbeat_us = monotonic_us() + HEARTBEAT_US };
    rc = query_number(r, "after", 0, INT64_MAX, &stream->after);
    if (rc < 0)
        return rc;

    rc = query_number(r, "limit", 1, INT64_MAX, &stream->left_count);
    if (rc < 0)
        return rc;
    return run_watch_start(&stream->watch, r->parameters[0], &r->err);
}
