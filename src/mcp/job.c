/* Following a run or a command until it ends, needs a person, or has taken too long for a request.
 */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "mcp/plain.h"
#include "mcp/tools.h"
#include "mcp/versions.h"
#include "store/approvals.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    /* A person must see the whole of what is approved, and a dialog shows little. */
    MAX_DIALOG_BYTES = 8 * 1024,
    MAX_DOUBTS = 32,
    MAX_SHOWN_ARGUMENTS_BYTES = 512,
    /* Clients repeat a request only about ten times. */
    MAX_ROUNDS = 6,
    DEFAULT_POLL_SECONDS = 20
};

struct doubts {
    struct doubt items[MAX_DOUBTS];
    size_t count;
    struct buf names; /* For the model, as items of an array. */
    bool has_unknown_outcome;
};

static void doubts_free(struct doubts *doubts)
{
    while (doubts->count)
        buf_free(&doubts->items[--doubts->count].text);
    buf_free(&doubts->names);
}

static void describe_without_tags(struct approval approval, struct buf *out)
{
    auto_buf struct buf arguments = { 0 };
    auto_buf struct buf payload = { 0 };
    if (approval.run.len) {
        plain_add(&arguments, approval.arguments);
        plain_add(&payload, approval.payload);
        approval.arguments = buf_span(&arguments);
        approval.payload = buf_span(&payload);
    }
    approval_describe(&approval, out);
    out->failed |= arguments.failed || payload.failed;
}

/* Its cause is left out, since that can quote a tool's stderr, which is for the operator. */
static void add_unknown_outcome(const struct approval *approval, struct buf *out)
{
    auto_buf struct buf arguments = { 0 };
    plain_add(&arguments, approval->arguments);
    json_add_flag_member(out, "outcomeUnknown", true);
    if (arguments.len <= MAX_SHOWN_ARGUMENTS_BYTES)
        json_add_raw_member(out, "arguments", buf_span(&arguments));
    if (approval->line)
        json_add_count_member(out, "line", approval->line);
    out->failed |= arguments.failed;
}

static bool add_doubt(const struct approval *approval, void *data)
{
    struct doubts *doubts = data;
    struct doubt *doubt = &doubts->items[doubts->count++];
    *doubt = (struct doubt){ 0 };
    snprintf(doubt->id, sizeof(doubt->id), "%.*s", SPAN_ARGS(approval->id));
    if (approval->arguments.len + approval->body.len <= MAX_DIALOG_BYTES)
        describe_without_tags(*approval, &doubt->text);
    if (doubt->text.len > MAX_DIALOG_BYTES || doubt->text.failed)
        buf_free(&doubt->text);
    buf_printf(&doubts->names, "%s{\"id\":\"%s\"", doubts->names.len ? "," : "", doubt->id);
    json_add_span_member(&doubts->names, "action", approval->action);
    json_add_span_member(&doubts->names, "url", utf8_cut(approval->url, 200));
    if (span_is(approval->reason, "unknown-outcome")) {
        doubts->has_unknown_outcome = true;
        add_unknown_outcome(approval, &doubts->names);
    }
    buf_add_char(&doubts->names, '}');
    return doubts->count < MAX_DOUBTS;
}

static int find_doubts(struct mcp_call *call, const struct job *job, struct doubts *out)
{
    struct cordon_store *store;
    struct approval_query query = {
        .run = job->run, .machine = job->machine, .only_pending = true, .page.is_ascending = true
    };
    return call->client.host->find_store(call, &store)
               ?: approvals_list(store, &query, add_doubt, out, &call->err);
}

bool job_read_state(const struct mcp_call *call, char handle[HANDLE_SIZE], uint64_t *round)
{
    char text[HANDLE_SIZE] = "";
    field_copy(MEMBER(&call->params, "requestState"), text, sizeof(text), &(struct error){ 0 });
    struct span rest = span_of(text), digits;
    bool is_state = span_cut(&rest, ' ', &digits) && span_to_number(digits, MAX_ROUNDS, round);
    memcpy(handle, rest.data, rest.len + 1);
    return is_state;
}

/* Only this job's approvals are looked up. Returns 1 if the user has put one of them off. */
static int apply_responses(struct mcp_call *call, const struct job *job)
{
    auto_with(doubts_free) struct doubts doubts = { 0 };
    struct field responses = field_of(&call->params, "inputResponses");
    bool is_put_off = false;
    int rc = find_doubts(call, job, &doubts);
    for (size_t i = 0; rc >= 0 && i < doubts.count; i++) {
        struct field result = field_of(&responses, doubts.items[i].id);
        if (field_is_set(&result) && (rc = elicit_apply(call, doubts.items[i].id, &result)) == 0)
            is_put_off = true;
    }
    return rc < 0 ? rc : is_put_off;
}

static void require_input(const struct doubts *doubts, struct buf *out)
{
    for (const struct doubt *doubt = doubts->items; doubt < doubts->items + doubts->count;
         doubt++) {
        if (!doubt->text.len)
            continue;
        buf_printf(out, "%s\"%s\":{", out->len ? "," : "", doubt->id);
        elicit_add_request(doubt, out);
        buf_add_char(out, '}');
    }
}

/* One form at a time. `asked` is the approval of the last. Returns as question_ask() does. */
static int ask_first(struct mcp_call *call, const struct doubts *doubts, char asked[ID_SIZE])
{
    const struct doubt *first = doubts->items;
    bool is_again = strcmp(asked, first->id) == 0;
    if (!first->text.len)
        return 0;
    if (!is_again)
        question_withdraw(call, asked);
    memcpy(asked, first->id, ID_SIZE);
    return question_ask(call, first, is_again);
}

static const char unknown_outcome_warning[] =
    "Each call marked outcomeUnknown was started, and may or may not have had its effect. It has "
    "not failed. Do not make that call again, in this program or in another: that could repeat its "
    "effect. A person must check what happened and decide, and the program then goes on.";

static const char *next_step(const struct doubts *doubts, bool is_asked)
{
    if (!doubts->count)
        return "Call poll with the handle. Do not start it again.";
    if (is_asked)
        return "The user has been asked, and has not answered yet. Call poll with the handle. Do "
               "not start it again.";
    return "Only a person can approve. Tell the user that this waits in Cordon's inbox (its page, "
           "or `cordon approvals ls`). Then call poll with the handle. Do not start it again.";
}

static void give_handle(const struct job *job, const struct doubts *doubts, bool is_asked,
                        struct tool_result *out)
{
    auto_buf struct buf json = { .failed = doubts->names.failed };
    buf_printf(&json, "{\"status\":\"%s\"", doubts->count ? "waiting_for_approval" : "running");
    json_add_text_member(&json, "handle", job->handle);
    if (doubts->count)
        buf_printf(&json, ",\"approvals\":[%s]", buf_span(&doubts->names).data);
    if (doubts->has_unknown_outcome)
        json_add_text_member(&json, "warning", unknown_outcome_warning);
    json_add_text_member(&json, "next", next_step(doubts, is_asked));
    buf_add_char(&json, '}');
    result_add_buf(out, &json);
}

static uint64_t poll_patience_ms(const struct mcp_call *call)
{
    uint64_t seconds = DEFAULT_POLL_SECONDS;
    field_number(MEMBER(MEMBER(&call->params, "arguments"), "wait_seconds"), 0, UINT32_MAX,
                 &seconds, &(struct error){ 0 });
    return MIN(seconds * 1000, (uint64_t)MCP_PATIENCE_MS);
}

int job_follow(struct mcp_call *call, struct job *job, bool is_poll, struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    uint64_t round = 0, deadline_us = call->started_us +
                                      1000 * (is_poll ? poll_patience_ms(call) : MCP_PATIENCE_MS);
    bool is_stateless = client->version && version_is_stateless(client->version);
    int rc = is_stateless && job_read_state(call, (char[HANDLE_SIZE]){ 0 }, &round)
                 ? apply_responses(call, job)
                 : 0;
    bool asks = client->may_decide && client->can_elicit && rc == 0 && round < MAX_ROUNDS;
    bool awaits_inbox = is_poll && rc == 0;
    char asked[ID_SIZE] = "";
    if (!call->is_in_batch)
        memcpy(call->handle, job->handle, sizeof(call->handle));
    for (bool is_first = true; rc >= 0; is_first = false) {
        auto_with(doubts_free) struct doubts doubts = { 0 };
        if ((rc = job->step(call, job, is_first, out) ?: find_doubts(call, job, &doubts)) != 0)
            break;
        if (doubts.count && asks && is_stateless) {
            require_input(&doubts, &out->input_requests);
            snprintf(out->request_state, sizeof(out->request_state), "%" PRIu64 " %s", round + 1,
                     job->handle);
            if (out->input_requests.len)
                return 0;
            asks = false;
        } else if (doubts.count && asks) {
            asks = (rc = ask_first(call, &doubts, asked)) > 0;
            awaits_inbox &= asks || !asked[0];
        }
        if (rc >= 0 &&
            ((doubts.count && !asks && !awaits_inbox) || monotonic_us() >= deadline_us)) {
            give_handle(job, &doubts, asks, out);
            return 0;
        }
    }
    question_withdraw(call, asked);
    return MIN(rc, 0);
}

int job_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out)
{
    return (span_starts(span_of(handle), "run_") ? script_resume : exec_resume)(call, handle,
                                                                                is_poll, out);
}

int tool_poll(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    char handle[HANDLE_SIZE];
    struct field given = field_of(arguments, "handle");
    int rc = field_require(&given, &call->err);
    if (rc < 0)
        return rc;
    rc = field_copy(&given, handle, sizeof(handle), &call->err);
    if (rc < 0)
        return rc;
    uint64_t seconds;
    rc = field_number(MEMBER(arguments, "wait_seconds"), 0, UINT32_MAX, &seconds, &call->err);
    if (rc < 0)
        return rc;
    return job_resume(call, handle, true, out);
}
