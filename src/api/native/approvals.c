/* The routes of approvals. */
#include "service/approvals/approvals.h"

#include "api/native/native.h"
#include "base/json.h"

enum view {
    VIEW_FULL,
    VIEW_BRIEF,
    VIEW_TEXT
};

struct approvals_reply {
    struct listing *listing;
    bool may_be_large;
    bool as_text, needs_large_turn;
};

static bool has_room(struct approvals_reply *output, const struct approval *approval)
{
    size_t bytes = output->listing->json.len + approval->arguments.len + approval->payload.len +
                   approval->value.len + approval->headers.len + approval->body.len;
    output->needs_large_turn = !output->may_be_large && bytes > LARGE_ANSWER_BYTES;
    return !output->needs_large_turn;
}

static int read_view(struct request *r, struct approval_query *query,
                     struct approvals_reply *output)
{
    unsigned view = VIEW_FULL;
    int rc = query_choice(r, "view", "full brief text", &view);
    query->is_brief = view == VIEW_BRIEF;
    output->as_text = view == VIEW_TEXT;
    return rc;
}

/* As text, each value is a string that holds its JSON, digit for digit. */
static void add_in_view(const struct approvals_reply *output, struct approval approval)
{
    struct span *values[] = { &approval.arguments, &approval.payload, &approval.value };
    struct buf strings[ARRAY_LEN(values)] = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(values); i++) {
        if (!output->as_text || !values[i]->len)
            continue;
        json_add_string(&strings[i], *values[i]);
        *values[i] = buf_span(&strings[i]);
    }

    approval_add_json(&output->listing->json, &approval);
    for (size_t i = 0; i < ARRAY_LEN(strings); i++) {
        output->listing->json.failed |= strings[i].failed;
        buf_free(&strings[i]);
    }
}

static bool add_to_list(const struct approval *approval, void *data)
{
    struct approvals_reply *output = data;
    if (!listing_admit(output->listing, approval->id) || !has_room(output, approval))
        return false;
    add_in_view(output, *approval);
    return true;
}

int get_approvals(struct request *r)
{
    int rc = query_refuse_others(r, "state runId view limit cursor");
    if (rc < 0)
        return rc;

    auto_listing struct listing listing = { 0 };
    struct approval_query query = { 0 };
    rc = listing_begin(r, "approvals", &listing, &query.page);
    if (rc < 0)
        return rc;

    unsigned wants_all = false;
    rc = query_choice(r, "state", "pending all", &wants_all);
    if (rc < 0)
        return rc;

    struct approvals_reply output = { &listing, r->stream.is_large };
    rc = read_view(r, &query, &output);
    if (rc < 0)
        return rc;

    auto_free char *run = span_copy(query_text(r, "runId"));
    if (!run)
        return fail_memory(&r->err);
    query.run = run[0] ? run : NULL;
    query.page.is_ascending = query.only_pending = !wants_all;
    rc = approvals_list(r->service, &r->caller, query, add_to_list, &output, &r->err);
    if (rc < 0)
        return rc;
    if (output.needs_large_turn)
        return request_answer_as_large(r, get_approvals);
    return reply_listing(r, &listing);
}

static bool add_alone(const struct approval *approval, void *data)
{
    if (has_room(data, approval))
        add_in_view(data, *approval);
    return false;
}

int get_approval(struct request *r)
{
    auto_listing struct listing listing = { 0 };
    struct approval_query query = { .id = r->parameters[0] };
    struct approvals_reply output = { &listing, r->stream.is_large };
    int rc = span_is(r->head->method, "GET") ? read_view(r, &query, &output) : 0;
    if (rc < 0)
        return rc;

    rc = approvals_get(r->service, &r->caller, query, add_alone, &output, &r->err);
    if (rc < 0)
        return rc;
    if (output.needs_large_turn)
        return request_answer_as_large(r, get_approval);
    return reply_json(r, 200, &listing.json);
}

struct decision_body {
    char note[MAX_NOTE_BYTES + 1];
    struct field value;
};

static int decide(struct request *r, const struct member *members, bool approves)
{
    struct decision_body body = { 0 };
    int rc = request_read_members(r, 2 * MAX_RESOLUTION_BYTES, members, &body);
    if (rc < 0)
        return rc;

    struct decision decision = { r->parameters[0], approves, body.note, body.value.json };
    rc = approvals_decide(r->service, &r->caller, &decision, &r->err);
    if (rc < 0)
        return rc;
    return get_approval(r);
}

int approve(struct request *r)
{
    static const struct member members[] = {
        { "note", CHARS_AT(struct decision_body, note) },
        { "value", FIELD_AT(struct decision_body, value), .takes_null = true },
        { 0 },
    };
    return decide(r, members, true);
}

int deny(struct request *r)
{
    static const struct member members[] = {
        { "note", CHARS_AT(struct decision_body, note) },
        { 0 },
    };
    return decide(r, members, false);
}
