/* The routes of runs. */
#include "service/runs/runs.h"

#include "api/native/native.h"
#include "base/json.h"

#include <assert.h>

enum {
    MAX_BODY_BYTES = 6 * 1024 * 1024,
    /* Another process can decide an approval, and tells no watch. */
    LOOK_EVERY_MS = 1000,
    /* A line feed, so that nothing between takes the stream for dead. */
    HEARTBEAT_LOOKS = 15,
    EVENT_BATCH_BYTES = 256 * 1024
};

/* What an answer waits for. */
enum milestone {
    UNTIL_STORED,
    UNTIL_PAUSED_OR_ENDED,
    UNTIL_ENDED
};

struct answer {
    enum milestone milestone;
    bool has_spec, is_due;
    struct buf run, logs, approvals;
};

static void answer_free(struct answer *answer)
{
    buf_free(&answer->run);
    buf_free(&answer->logs);
    buf_free(&answer->approvals);
}

/* The members of an object, for another one. */
static void add_members(struct buf *out, struct span object)
{
    if (object.len <= 2)
        return;
    json_add_separator(out);
    buf_add(out, object.data + 1, object.len - 2);
}

static void open_run(struct buf *out, const struct run_row *run)
{
    buf_add_char(out, '{');
    json_add_span_member(out, "id", run->id);
    json_add_text_member(out, "status", run_state_name(run->state));
    json_add_span_member(out, "summary", run->summary);
    json_add_span_member(out, "createdBy", run->created_by);
    json_add_count_member(out, "createdAtMs", run->created_ms);
    json_add_count_member(out, "updatedAtMs", run->updated_ms);
}

static bool has_reached(enum run_state state, enum milestone milestone)
{
    if (milestone == UNTIL_STORED || run_state_has_ended(state))
        return true;
    return milestone == UNTIL_PAUSED_OR_ENDED && state == RUN_STATE_PAUSED;
}

static bool add_run(const struct run_row *run, void *data)
{
    struct answer *answer = data;
    answer->is_due = has_reached(run->state, answer->milestone);
    if (!answer->is_due)
        return false;

    struct field spec = { answer->has_spec ? run->request : span_of("") };
    open_run(&answer->run, run);
    json_add_raw_member(&answer->run, "source", field_of(&spec, "source").json);
    json_add_raw_member(&answer->run, "input", field_of(&spec, "input").json);
    add_members(&answer->run, run->outcome);
    json_add_raw_member(&answer->run, "calls", run->calls.len ? run->calls : span_of("[]"));
    buf_add_str(&answer->logs, ",\"logs\":[");
    buf_add_str(&answer->approvals, "],\"approvals\":[");
    return true;
}

static bool add_log(const struct run_event *event, void *data)
{
    struct answer *answer = data;
    json_add_separator(&answer->logs);
    buf_add_span(&answer->logs, event->json);
    return true;
}

static bool add_approval(const struct approval *approval, void *data)
{
    struct answer *answer = data;
    json_add_separator(&answer->approvals);
    approval_add_json(&answer->approvals, approval);
    return true;
}

static int await_change(struct request *r, struct run_watch *watch, bool yields)
{
    int rc = request_wait(r, watch->fd, LOOK_EVERY_MS, yields);
    if (rc < 0)
        return rc;

    /* Its caller can wait out any other trouble, since the scheduler tries again. */
    rc = run_watch_clear(watch, &r->err);
    return rc == ERR_NOT_STORED ? rc : 0;
}

/* A run that is new has no row until the scheduler has stored it. */
static int reply_when(struct request *r, struct run_watch *watch, enum milestone milestone,
                      bool is_new, bool yields)
{
    auto_with(answer_free) struct answer answer = { milestone, .has_spec = !is_new };
    struct run_reader reader = { add_run, add_log, add_approval, &answer };
    for (bool waits = is_new; !answer.is_due; waits = true) {
        int rc = waits ? await_change(r, watch, yields) : 0;
        if (rc < 0)
            return rc;

        rc = runs_read(r->service, &r->caller, watch, &reader, &r->err);
        if (rc < 0 && !(rc == ERR_NOT_FOUND && is_new))
            return rc;
    }

    buf_add_span(&answer.run, buf_span(&answer.logs));
    buf_add_span(&answer.run, buf_span(&answer.approvals));
    buf_add_str(&answer.run, "]}");
    answer.run.failed |= answer.logs.failed || answer.approvals.failed;
    return reply_json(r, is_new ? 201 : 200, &answer.run);
}

static void submission_free(struct run_submission *submission)
{
    run_spec_free(&submission->spec);
}

/* A body is a spec, with one more member. */
static int read_body(struct request *r, struct run_submission *out)
{
    static_assert(offsetof(struct run_submission, spec) == 0, "the spec's offsets must hold");
    struct member members[RUN_SPEC_MEMBER_COUNT + 2] = {
        [RUN_SPEC_MEMBER_COUNT] = { "wait", FLAG_AT(struct run_submission, is_awaited) },
    };
    memcpy(members, run_spec_members, RUN_SPEC_MEMBER_COUNT * sizeof(*members));
    return members_read(REQUEST_BODY(r), members, out, &r->err);
}

static int read_submission(struct request *r, struct run_submission *out)
{
    int rc = request_read_json(r, MAX_BODY_BYTES);
    if (rc < 0)
        return rc;

    size_t count = http_find(r->head, "idempotency-key", &out->idempotency_key);
    if (count > 1 || (count && !out->idempotency_key.len))
        return fail(&r->err, ERR_INVALID, "give one Idempotency-Key, which is not empty");

    rc = read_body(r, out);
    buf_free(&r->json);
    return rc;
}

int post_run(struct request *r)
{
    auto_with(submission_free) struct run_submission submission = { RUN_SPEC_DEFAULTS,
                                                                    .is_awaited = true };
    int rc = read_submission(r, &submission);
    if (rc < 0)
        return rc;

    auto_run_watch struct run_watch watch = { 0 };
    enum milestone milestone = submission.is_awaited ? UNTIL_PAUSED_OR_ENDED : UNTIL_STORED;
    int is_new = runs_submit(r->service, &r->caller, &submission, &watch, &r->err);
    if (is_new == ERR_IDEMPOTENCY_KEY_REUSED)
        return fail(&r->err, is_new, "this Idempotency-Key came with another body");
    if (is_new < 0)
        return is_new;
    return reply_when(r, &watch, milestone, is_new, false);
}

int get_run(struct request *r)
{
    bool waits = false;
    int rc = query_flag(r, "wait", &waits);
    if (rc < 0)
        return rc;

    auto_run_watch struct run_watch watch = { 0 };
    rc = run_watch_start(&watch, r->parameters[0], &r->err);
    if (rc < 0)
        return rc;
    return reply_when(r, &watch, waits ? UNTIL_ENDED : UNTIL_STORED, false, true);
}

int cancel_run(struct request *r)
{
    int rc = request_read_json(r, SMALL_BODY_BYTES);
    if (rc < 0)
        return rc;

    auto_run_watch struct run_watch watch = { 0 };
    rc = run_watch_start(&watch, r->parameters[0], &r->err);
    if (rc < 0)
        return rc;

    rc = runs_cancel(r->service, &r->caller, r->parameters[0], &r->err);
    if (rc < 0)
        return rc;
    return reply_when(r, &watch, UNTIL_ENDED, false, false);
}

static bool add_to_list(const struct run_row *run, void *data)
{
    struct listing *listing = data;
    if (!listing_admit(listing, run->id))
        return false;
    open_run(&listing->json, run);
    buf_add_char(&listing->json, '}');
    return true;
}

int get_runs(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    struct page page;
    int rc = listing_begin(r, "runs", &listing, &page);
    if (rc < 0)
        return rc;

    unsigned state = RUN_STATE_ANY;
    rc = query_choice(r, "status", RUN_STATE_NAMES, &state);
    if (rc < 0)
        return rc;

    rc = runs_list(r->service, &r->caller, state, page, add_to_list, &listing, &r->err);
    if (rc < 0)
        return rc;
    return reply_listing(r, &listing);
}

struct batch {
    struct buf lines;
    uint64_t last;
};

static bool add_event(const struct run_event *event, void *data)
{
    struct batch *batch = data;
    auto_buf struct buf json = { 0 };
    batch->last = event->number;
    buf_add_char(&json, '{');
    json_add_count_member(&json, "number", event->number);
    json_add_count_member(&json, "timeMs", event->time_ms);
    json_add_span_member(&json, "type", event->type);
    add_members(&json, event->json);
    buf_add_char(&json, '}');
    reply_add_line(&batch->lines, &json);
    return batch->lines.len < EVENT_BATCH_BYTES;
}

/* In batches, so that no query stays open while a slow client reads. */
static int send_events(struct request *r, uint64_t *after, enum run_state *state)
{
    for (;;) {
        struct batch batch = { .last = *after };
        int rc = runs_list_events(r->service, &r->caller, r->parameters[0], *after, add_event,
                                  &batch, state, &r->err);
        auto_buf struct buf lines = batch.lines;
        if (rc < 0)
            return rc;
        if (lines.failed)
            return fail_memory(&r->err);

        *after = batch.last;
        if (!r->status)
            reply_begin(r, NDJSON_TYPE);
        rc = reply_piece(r, buf_span(&lines));
        if (rc < 0 || lines.len < EVENT_BATCH_BYTES)
            return rc;
    }
}

static int stream_events(struct request *r, struct run_watch *watch, uint64_t after, bool follows)
{
    for (unsigned looks = 1;; looks++) {
        enum run_state state;
        int rc = send_events(r, &after, &state);
        if (rc < 0)
            return rc;
        if (!follows || run_state_has_ended(state))
            return reply_end(r);

        rc = await_change(r, watch, true);
        if (rc == 0 && looks % HEARTBEAT_LOOKS == 0)
            rc = reply_piece(r, span_of("\n"));
        if (rc < 0)
            return rc;
    }
}

int get_run_events(struct request *r)
{
    uint64_t after = 0;
    int rc = query_number(r, "after", 0, INT64_MAX, &after);
    if (rc < 0)
        return rc;

    bool follows = false;
    rc = query_flag(r, "follow", &follows);
    if (rc < 0)
        return rc;

    auto_run_watch struct run_watch watch = { 0 };
    rc = run_watch_start(&watch, r->parameters[0], &r->err);
    if (rc < 0)
        return rc;
    return stream_events(r, &watch, after, follows);
}
