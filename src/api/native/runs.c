/* The routes of runs. */
#include "service/runs/runs.h"

#include "api/native/native.h"
#include "base/io.h"
#include "base/json.h"
#include "base/time.h"

#include <assert.h>
#include <poll.h>

enum {
    MAX_BODY_BYTES = 6 * 1024 * 1024,
    /* Most runs end sooner, and are answered by the thread that has submitted them. */
    FIRST_WAIT_US = 40000
};

/* What an answer waits for. */
enum milestone {
    UNTIL_STORED,
    UNTIL_PAUSED_OR_ENDED,
    UNTIL_ENDED
};

struct run_answer {
    struct request *r;
    struct run_watch watch;
    enum milestone milestone;
    bool is_new; /* Then it has no row until its scheduler has stored it. */
    bool is_brief, is_due, has_closed_logs;
    struct buf json; /* As much of the answer as is not in the spool. */
    int spool_error;
};

static void answer_release(void *state)
{
    struct run_answer *answer = state;
    run_watch_end(&answer->watch);
    buf_free(&answer->json);
}

void run_add_members(struct buf *out, struct span object)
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

static bool wants_body(const struct run_row *run, void *data)
{
    struct run_answer *answer = data;
    struct request_stream *stream = &answer->r->stream;
    if (!has_reached(run->state, answer->milestone))
        return false;

    bool has_its_turn = stream->is_large || run->stored_bytes <= LARGE_ANSWER_BYTES;
    stream->is_large |= !has_its_turn;
    answer->is_due = true;
    return has_its_turn;
}

static bool spool_if_long(struct run_answer *answer)
{
    answer->spool_error = reply_spool_json(answer->r, &answer->json);
    return answer->spool_error == 0;
}

static bool add_run(const struct run_row *run, void *data)
{
    struct run_answer *answer = data;
    struct buf *json = &answer->json;
    struct field spec = { answer->is_new || answer->is_brief ? span_of("") : run->request };
    open_run(json, run);
    json_add_raw_member(json, "source", field_of(&spec, "source").json);
    json_add_raw_member(json, "input", field_of(&spec, "input").json);
    run_add_members(json, run->outcome);
    if (answer->is_brief || !spool_if_long(answer))
        return false;

    json_add_raw_member(json, "calls", run->calls.len ? run->calls : span_of("[]"));
    buf_add_str(json, ",\"logs\":[");
    return spool_if_long(answer);
}

static bool add_log(const struct run_event *event, void *data)
{
    struct run_answer *answer = data;
    json_add_separator(&answer->json);
    buf_add_span(&answer->json, event->json);
    return true;
}

static void close_logs(struct run_answer *answer)
{
    if (!answer->has_closed_logs)
        buf_add_str(&answer->json, "],\"approvals\":[");
    answer->has_closed_logs = true;
}

static bool add_approval(const struct approval *approval, void *data)
{
    struct run_answer *answer = data;
    close_logs(answer);
    json_add_separator(&answer->json);
    approval_add_json(&answer->json, approval);
    return spool_if_long(answer);
}

int run_take_change(struct request *r, struct run_watch *watch)
{
    /* Its caller can wait out any other trouble, since the scheduler tries again. */
    int rc = run_watch_clear(watch, &r->err);
    return rc == ERR_NOT_STORED ? rc : 0;
}

static int answer_step(struct request *r, void *state)
{
    struct run_answer *answer = state;
    int rc = run_take_change(r, &answer->watch);
    if (rc < 0)
        return rc;

    struct run_reader reader = { add_run, add_log, add_approval, answer, wants_body };
    answer->is_due = false;
    rc = runs_read(r->service, &r->caller, &answer->watch, &reader, &r->err);
    if (rc < 0 && !(rc == ERR_NOT_FOUND && answer->is_new))
        return rc;
    if (answer->spool_error)
        return answer->spool_error;
    if (!answer->is_due)
        return request_stream_wait(r, answer->watch.fd, monotonic_us() + HEARTBEAT_US);
    if (!answer->json.len && !answer->json.failed)
        return STREAM_HAS_MORE;

    if (!answer->is_brief)
        close_logs(answer);
    buf_add_str(&answer->json, answer->is_brief ? "}" : "]}");
    rc = reply_json(r, answer->is_new ? 201 : 200, &answer->json);
    buf_free(&answer->json);
    return rc;
}

static int answer_begin(struct request *r, enum milestone milestone, enum stream_at_stop at_stop,
                        struct run_answer **out)
{
    static const struct stream_type type = { answer_step, answer_release };
    unsigned is_brief = false;
    int rc = query_choice(r, "view", "full brief", &is_brief);
    if (rc < 0)
        return rc;

    struct run_answer *answer = request_stream_begin(r, &type, sizeof(*answer), at_stop);
    if (!answer)
        return fail_memory(&r->err);
    *answer = (struct run_answer){ r, .milestone = milestone, .is_brief = is_brief };
    *out = answer;
    return 0;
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

    struct run_answer *answer;
    enum milestone milestone = submission.is_awaited ? UNTIL_PAUSED_OR_ENDED : UNTIL_STORED;
    rc = answer_begin(r, milestone, STOP_AWAITS_STREAM, &answer);
    if (rc < 0)
        return rc;

    int is_new = runs_submit(r->service, &r->caller, &submission, &answer->watch, &r->err);
    if (is_new == ERR_IDEMPOTENCY_KEY_REUSED)
        return fail(&r->err, is_new, "this Idempotency-Key came with another body");
    if (is_new <= 0)
        return is_new;

    answer->is_new = true;
    io_wait(answer->watch.fd, POLLIN, monotonic_us() + FIRST_WAIT_US);
    return 0;
}

int get_run(struct request *r)
{
    bool waits = false;
    int rc = query_flag(r, "wait", &waits);
    if (rc < 0)
        return rc;

    struct run_answer *answer;
    if (waits)
        rc = answer_begin(r, UNTIL_ENDED, STOP_ENDS_STREAM, &answer);
    else
        rc = answer_begin(r, UNTIL_STORED, STOP_AWAITS_STREAM, &answer);
    if (rc < 0)
        return rc;
    return run_watch_start(&answer->watch, r->parameters[0], &r->err);
}

int cancel_run(struct request *r)
{
    int rc = request_read_json(r, SMALL_BODY_BYTES);
    if (rc < 0)
        return rc;

    struct run_answer *answer;
    rc = answer_begin(r, UNTIL_ENDED, STOP_AWAITS_STREAM, &answer);
    if (rc < 0)
        return rc;

    rc = run_watch_start(&answer->watch, r->parameters[0], &r->err);
    if (rc < 0)
        return rc;
    return runs_cancel(r->service, &r->caller, r->parameters[0], &r->err);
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
    int rc = query_refuse_others(r, "status limit cursor");
    if (rc < 0)
        return rc;

    auto_listing struct listing listing = { 0 };
    struct page page;
    rc = listing_begin(r, "runs", &listing, &page);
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
