/* The routes of runs. All that they say comes from the store, so none of it can be lost. */
#include "base/fields.h"
#include "base/json.h"
#include "base/text.h"
#include "server/reply.h"
#include "server/routes.h"
#include "server/runs/runner.h"
#include "server/runs/submit.h"
#include "server/watch.h"
#include "store/approvals.h"

#include <errno.h>
#include <openssl/sha.h>

#define ENDED "completed failed"

enum {
    /* Another process can decide an approval, and tells no watch. */
    LOOK_EVERY_MS = 1000,
    /* A line feed, so that nothing between takes the stream for dead. */
    HEARTBEAT_LOOKS = 15,
    EVENT_BATCH_BYTES = 256 * 1024
};

struct view {
    struct buf json;
    char state[16];
    bool has_order;
};

/* The members of an object, for another one. */
static void add_members(struct buf *out, struct span object)
{
    if (object.len <= 2)
        return;
    json_add_separator(out);
    buf_add(out, object.data + 1, object.len - 2);
}

static void open_run(struct buf *out, const struct served_run *run)
{
    buf_add_char(out, '{');
    json_add_span_member(out, "id", run->id);
    json_add_span_member(out, "status", run->state);
    json_add_span_member(out, "summary", run->summary);
    json_add_span_member(out, "createdBy", run->created_by);
    json_add_count_member(out, "createdAtMs", run->created_ms);
    json_add_count_member(out, "updatedAtMs", run->updated_ms);
}

static bool read_state(const struct served_run *run, void *data)
{
    struct view *view = data;
    memset(view->state, 0, sizeof(view->state));
    memcpy(view->state, run->state.data, MIN(run->state.len, sizeof(view->state) - 1));
    return false;
}

static bool add_whole(const struct served_run *run, void *data)
{
    struct view *view = data;
    struct field order = { view->has_order ? run->request : span_of("") };
    buf_truncate(&view->json, 0);
    open_run(&view->json, run);
    json_add_raw_member(&view->json, "source", field_of(&order, "source").json);
    json_add_raw_member(&view->json, "input", field_of(&order, "input").json);
    add_members(&view->json, run->outcome);
    json_add_raw_member(&view->json, "calls", run->calls.len ? run->calls : span_of("[]"));
    return read_state(run, view);
}

static bool add_log(const struct run_event *event, void *out)
{
    json_add_separator(out);
    buf_add_span(out, event->json);
    return true;
}

static bool add_approval(const struct approval *approval, void *out)
{
    json_add_separator(out);
    approval_add_json(out, approval, false);
    return true;
}

/* After add_whole(). */
static int reply_run(struct request *r, unsigned status, const char *id, struct view *view)
{
    struct buf *json = &view->json;
    json_add_raw_member(json, "logs", span_of("["));
    int rc = run_events_list(r->places->store, id, "log", 0, add_log, json, &r->err);
    buf_add_str(json, "],\"approvals\":[");
    if (rc == 0 && strcmp(view->state, "paused") == 0)
        rc = approvals_list(
            r->places->store,
            &(struct approval_query){ .run = id, .only_pending = true, .page.is_ascending = true },
            add_approval, json, &r->err);
    buf_add_str(json, "]}");
    return rc ?: reply_json(r, status, json);
}

static void view_free(struct view *view)
{
    buf_free(&view->json);
}

static int await_change(struct request *r, struct watch *watch, bool yields)
{
    request_rest(r);
    int rc = request_wait(r, watch->fd, LOOK_EVERY_MS, yields);
    watch_clear(watch);
    if (rc >= 0 && watch->has_failure)
        return refuse(r, 503, "store_failed",
                      "the run could not be stored: the server's log says why");
    return MIN(rc, 0) ?: request_wake(r);
}

/* Answers once the run is in one of these states, or with NULL as soon as it has a row. */
static int reply_when(struct request *r, struct watch *watch, const char *states, unsigned status,
                      bool yields)
{
    auto_with(view_free) struct view view = { .has_order = status != 201 };
    int rc = status == 201 ? await_change(r, watch, yields) : 0;
    for (; rc == 0; rc = await_change(r, watch, yields)) {
        store_begin_reading(r->places->store);
        rc = served_runs_find(r->places->store, r->tenant.name, watch->id, true, add_whole, &view,
                              &r->err);
        bool is_due = rc == 0 && (!states || text_among(span_of(view.state), states));
        if (is_due)
            rc = reply_run(r, status, watch->id, &view);
        store_end_reading(r->places->store);
        if (is_due || (rc < 0 && (rc != -ENOENT || status != 201)))
            return or_not_found(r, rc);
    }
    return rc;
}

/* With an idempotency key, the id is made of that and the tenant. */
static int choose_id(struct request *r, struct attempt *attempt)
{
    struct span key;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    size_t count = http_find(r->head, "idempotency-key", &key);
    int rc = object_id_new("run", attempt->id, &r->err);
    if (rc < 0 || !count)
        return rc;
    if (count > 1 || !key.len)
        return refuse(r, 400, "bad_request", "give one Idempotency-Key, which is not empty");
    auto_buf struct buf text = { 0 };
    buf_printf(&text, "%s %.*s", r->tenant.name, SPAN_ARGS(key));
    if (text.failed || !SHA256((const uint8_t *)text.data, text.len, digest))
        return fail(&r->err, -ENOMEM, "out of memory");
    char *digits = strchr(attempt->id, '_') + 1;
    hex_encode(digits, digest, strlen(digits) / 2);
    attempt->has_given_id = true;
    return 0;
}

static bool compare_body(const struct served_run *run, void *data)
{
    struct request *r = data;
    if (!span_equal(run->request, buf_span(&r->json)))
        refuse(r, 409, "idempotency_key_reused", "this Idempotency-Key came with another body");
    return false;
}

int runs_post(struct request *r)
{
    char id[OBJECT_ID_SIZE];
    auto_attempt struct attempt *attempt = attempt_new(&r->tenant);
    if (!attempt)
        return fail(&r->err, -ENOMEM, "out of memory");
    int rc = request_read_json(r, MAX_ORDER_BODY_BYTES)
        ?: or_bad_request(r, run_order_read(buf_span(&r->json), &r->tenant, &attempt->order, &r->err)
                    ?: run_order_check(&attempt->order, &r->tenant, &r->err)) ?: choose_id(r, attempt);
    if (rc < 0)
        return rc;
    const char *states = attempt->order.waits ? ENDED " paused" : NULL;
    memcpy(id, attempt->id, sizeof(id));
    auto_with(watch_end) struct watch watch;
    if ((rc = watch_start(&watch, id, &r->err)) < 0)
        return rc;
    rc = attempt->has_given_id ? served_runs_find(r->places->store, r->tenant.name, id, true,
                                                  compare_body, r, &r->err)
                               : -ENOENT;
    if (rc == -ENOENT)
        return runs_submit(r, &r->json, &attempt) ?: reply_when(r, &watch, states, 201, false);
    return rc ?: r->refusal_code ? -EINVAL : reply_when(r, &watch, states, 200, false);
}

int runs_get(struct request *r)
{
    bool waits = false;
    auto_with(watch_end) struct watch watch;
    return watch_start(&watch, r->parameters[0], &r->err) ?: query_flag(r, "wait", &waits) ?: reply_when(r, &watch, waits ? ENDED : NULL, 200, true);
}

static int find_state(struct request *r, struct view *view)
{
    return or_not_found(r, served_runs_find(r->places->store, r->tenant.name, r->parameters[0],
                                            false, read_state, view, &r->err));
}

int runs_cancel(struct request *r)
{
    auto_with(watch_end) struct watch watch;
    int rc = watch_start(&watch, r->parameters[0], &r->err) ?: request_read_json(r, SMALL_BODY_BYTES) ?: find_state(r, &(struct view){ 0 });
    if (rc == 0 && !runner_cancel(r->tenant.name, watch.id, r->actor))
        rc = fail(&r->err, -ENOMEM, "out of memory");
    return rc ?: reply_when(r, &watch, ENDED, 200, false);
}

static bool add_to_list(const struct served_run *run, void *data)
{
    struct listing *listing = data;
    if (!listing_admit(listing, run->id))
        return false;
    open_run(&listing->json, run);
    buf_add_char(&listing->json, '}');
    return true;
}

int runs_get_list(struct request *r)
{
    struct page page;
    struct span state = span_of("");
    int rc =
        query_page(r, &page) ?: query_choice(r, "status", "queued running paused " ENDED, &state);
    struct listing listing = listing_new("runs", &page);
    return reply_listing(r, &listing,
                         rc
                             ?: served_runs_list(r->places->store, r->tenant.name, state, page,
                                                 add_to_list, &listing, &r->err));
}

struct batch {
    struct buf lines;
    uint64_t last;
};

static bool add_event(const struct run_event *event, void *data)
{
    struct batch *batch = data;
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_count_member(&json, "number", batch->last = event->number);
    json_add_count_member(&json, "timeMs", event->time_ms);
    json_add_span_member(&json, "type", event->type);
    add_members(&json, event->json);
    buf_add_char(&json, '}');
    reply_add_line(&batch->lines, &json);
    return batch->lines.len < EVENT_BATCH_BYTES;
}

/* In batches, so that no query stays open while a slow client reads. */
static int send_events(struct request *r, uint64_t *after)
{
    for (;;) {
        struct batch batch = { .last = *after };
        int rc = run_events_list(r->places->store, r->parameters[0], NULL, *after, add_event,
                                 &batch, &r->err);
        auto_buf struct buf lines = batch.lines;
        if (rc < 0 || lines.failed)
            return rc ?: fail(&r->err, -ENOMEM, "out of memory");
        *after = batch.last;
        if ((rc = reply_piece(r, buf_span(&lines))) < 0 || lines.len < EVENT_BATCH_BYTES)
            return rc;
    }
}

int runs_get_events(struct request *r)
{
    uint64_t after = 0;
    bool follows = false;
    struct view view = { 0 };
    auto_with(watch_end) struct watch watch;
    int rc = watch_start(&watch, r->parameters[0], &r->err) ?: query_number(r, "after", 0, INT64_MAX, &after)
                 ?: query_flag(r, "follow", &follows) ?: find_state(r, &view);
    if (rc == 0)
        reply_begin(r, NDJSON_TYPE);
    for (unsigned looks = 1; rc == 0 && (rc = send_events(r, &after)) == 0; looks++) {
        if (!follows || text_among(span_of(view.state), ENDED))
            return reply_end(r);
        rc = await_change(r, &watch, true) ?: find_state(r, &view) ?: reply_piece(r, span_of(looks % HEARTBEAT_LOOKS ? "" : "\n"));
    }
    return rc;
}
