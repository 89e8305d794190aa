/* Answers that are events. A failure is an event too, once the answer's status has gone out. */
#include "api/native/sandboxes.h"
#include "base/json.h"
#include "base/time.h"

struct buf event_begin(const char *name)
{
    struct buf event = { 0 };
    buf_add_char(&event, '{');
    json_add_text_member(&event, "event", name);
    return event;
}

int event_send(struct request *r, struct buf *event)
{
    if (!r->status)
        reply_begin(r, NDJSON_TYPE);
    buf_add_char(event, '}');
    int rc = reply_line(r, event);
    buf_free(event);
    return rc;
}

int event_send_last(struct request *r, struct buf *event)
{
    int rc = event_send(r, event);
    if (rc < 0)
        return rc;
    return reply_end(r);
}

int event_send_failure(struct request *r, int error)
{
    if (!r->status || error == ERR_CALLER_GONE)
        return error;

    struct status status = request_explain(r, error);
    struct buf event = event_begin("error");
    json_add_text_member(&event, "code", status.code);
    json_add_text_member(&event, "message", status.message);
    int rc = event_send_last(r, &event);
    return rc < 0 ? rc : error;
}

int events_await(struct request *r, int fd, uint64_t poll_us, uint64_t *heartbeat_us)
{
    uint64_t now_us = monotonic_us();
    if (now_us >= *heartbeat_us) {
        if (!r->status)
            reply_begin(r, NDJSON_TYPE);
        reply_piece(r, span_of("\n"));
        *heartbeat_us = now_us + HEARTBEAT_US;
    }
    return request_stream_wait(r, fd, fd < 0 ? now_us + poll_us : *heartbeat_us);
}

int events_begin_stream(struct request *r, const struct stream_type *type, size_t size,
                        enum stream_at_stop at_stop)
{
    int rc = admission_take(&r->admission, RESOURCE_COMMAND_STREAM, &r->err);
    if (rc < 0)
        return rc;
    return request_stream_begin(r, type, size, at_stop) ? 0 : fail_memory(&r->err);
}
