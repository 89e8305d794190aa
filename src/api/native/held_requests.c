/* The routes of the requests that a sandbox holds. Those of approvals decide them. */
#include "api/native/sandboxes.h"
#include "base/json.h"
#include "service/approvals/approvals.h"

enum {
    LOOK_EVERY_US = 250000
};

struct held_stream {
    bool follows;
    struct buf sent_ids; /* Each with its NUL. Only of those that still wait. */
    uint64_t heartbeat_us;
};

/* One look at those that wait. */
struct held_search {
    const struct held_stream *stream;
    struct buf sent_ids;
    char new_id[ID_SIZE];
};

static bool was_sent(const struct held_stream *stream, struct span id)
{
    struct span rest = buf_span(&stream->sent_ids);
    for (const char *each; (each = strings_next(&rest));)
        if (span_is(id, each))
            return true;
    return false;
}

static bool note_id(const struct approval *approval, void *data)
{
    struct held_search *search = data;
    bool is_new = !was_sent(search->stream, approval->id);
    if (is_new && search->new_id[0])
        return true;
    if (is_new)
        COPY_SPAN(search->new_id, approval->id);
    buf_add_span(&search->sent_ids, approval->id);
    buf_add_char(&search->sent_ids, '\0');
    return true;
}

/* The oldest that is new, or else an empty id. It then counts as sent. */
static int find_new(struct request *r, struct held_stream *stream, char id[ID_SIZE])
{
    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    int rc = find_sandbox(r, &sandbox);
    if (rc < 0)
        return rc;

    struct held_search search = { stream };
    struct approval_query query = { .only_pending = true,
                                    .is_brief = true,
                                    .page.is_ascending = true,
                                    .machine = sandbox.row.disk };
    rc = approvals_list(r->service, &r->caller, query, note_id, &search, &r->err);
    buf_free(&stream->sent_ids);
    stream->sent_ids = search.sent_ids;
    memcpy(id, search.new_id, ID_SIZE);
    return stream->sent_ids.failed ? fail_memory(&r->err) : rc;
}

static bool add_request(const struct approval *approval, void *event)
{
    json_add_key(event, "request");
    approval_add_json(event, approval);
    return false;
}

/* One at a time, since each may have a large body. */
static int step_through_held(struct request *r, void *state)
{
    struct held_stream *stream = state;
    char id[ID_SIZE];
    int rc = find_new(r, stream, id);
    if (rc < 0)
        return event_send_failure(r, rc);
    if (!id[0] && stream->follows)
        return events_await(r, -1, LOOK_EVERY_US, &stream->heartbeat_us);

    auto_buf struct buf event = event_begin(id[0] ? "held" : "end");
    if (!id[0])
        return event_send_last(r, &event);

    struct approval_query query = { .id = id };
    rc = approvals_get(r->service, &r->caller, query, add_request, &event, &r->err);
    if (rc < 0)
        return event_send_failure(r, rc);

    rc = event_send(r, &event);
    return rc < 0 ? rc : STREAM_HAS_MORE;
}

static void release_held(void *state)
{
    struct held_stream *stream = state;
    buf_free(&stream->sent_ids);
}

int list_held_requests(struct request *r)
{
    static const struct stream_type type = { step_through_held, release_held };
    int rc = query_refuse_others(r, "follow");
    if (rc < 0)
        return rc;

    rc = events_begin_stream(r, &type, sizeof(struct held_stream), STOP_ENDS_STREAM);
    if (rc < 0)
        return rc;

    struct held_stream *stream = r->stream.state;
    return query_flag(r, "follow", &stream->follows);
}
