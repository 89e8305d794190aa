/* Following a run or a command until it ends, needs a person, or outlasts a request. */
#include "api/mcp/plain.h"
#include "api/mcp/tools.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "protocol/mcp.h"
#include "service/approvals/approvals.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    /* A person must see the whole of what is approved, and a dialog shows little. */
    MAX_DIALOG_BYTES = 8 * 1024,
    MAX_PROMPTS = 32,
    MAX_SHOWN_ARGUMENTS_BYTES = 512,
    /* Clients repeat a request only about ten times. */
    MAX_ROUNDS = 6,
    DEFAULT_POLL_SECONDS = 20
};

struct prompts {
    struct prompt items[MAX_PROMPTS];
    size_t count;
    struct buf names; /* For the model, as items of an array. */
    bool has_unknown_outcome;
};

static void prompts_free(struct prompts *prompts)
{
    while (prompts->count)
        buf_free(&prompts->items[--prompts->count].text);
    buf_free(&prompts->names);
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

static bool add_prompt(const struct approval *approval, void *data)
{
    struct prompts *prompts = data;
    struct prompt *prompt = &prompts->items[prompts->count++];
    *prompt = (struct prompt){ 0 };
    snprintf(prompt->id, sizeof(prompt->id), "%.*s", SPAN_ARGS(approval->id));
    if (approval->arguments.len + approval->body.len <= MAX_DIALOG_BYTES)
        describe_without_tags(*approval, &prompt->text);
    if (prompt->text.len > MAX_DIALOG_BYTES || prompt->text.failed)
        buf_free(&prompt->text);
    buf_printf(&prompts->names, "%s{\"id\":\"%s\"", prompts->names.len ? "," : "", prompt->id);
    json_add_span_member(&prompts->names, "action", approval->action);
    json_add_span_member(&prompts->names, "url", utf8_cut(approval->url, 200));
    if (span_is(approval->reason, "unknown-outcome")) {
        prompts->has_unknown_outcome = true;
        add_unknown_outcome(approval, &prompts->names);
    }
    buf_add_char(&prompts->names, '}');
    return prompts->count < MAX_PROMPTS;
}

static int find_prompts(struct mcp_call *call, const struct operation *operation,
                        struct prompts *out)
{
    const struct mcp_client *client = &call->client;
    struct approval_query query = { .run = operation->run,
                                    .machine = operation->machine,
                                    .only_pending = true,
                                    .page.is_ascending = true };
    return approvals_list(client->service, client->decider, query, add_prompt, out, &call->err);
}

bool operation_read_state(const struct mcp_call *call, char handle[HANDLE_SIZE], uint64_t *round)
{
    char text[HANDLE_SIZE] = "";
    field_copy(MEMBER(&call->params, "requestState"), text, sizeof(text), &(struct error){ 0 });
    struct span rest = span_of(text), digits;
    bool is_state = span_cut(&rest, ' ', &digits) && span_to_number(digits, MAX_ROUNDS, round);
    memcpy(handle, rest.data, rest.len + 1);
    return is_state;
}

/* Only this operation's approvals are looked up. Returns 1 if the user has put one of them off. */
static int apply_responses(struct mcp_call *call, const struct operation *operation)
{
    auto_with(prompts_free) struct prompts prompts = { 0 };
    struct field responses = field_of(&call->params, "inputResponses");
    bool is_put_off = false;
    int rc = find_prompts(call, operation, &prompts);
    for (size_t i = 0; rc >= 0 && i < prompts.count; i++) {
        struct field result = field_of(&responses, prompts.items[i].id);
        if (!field_is_set(&result))
            continue;
        rc = elicit_apply(call, prompts.items[i].id, &result);
        is_put_off |= rc == 0;
    }
    return rc < 0 ? rc : is_put_off;
}

static void require_input(const struct prompts *prompts, struct buf *out)
{
    for (const struct prompt *prompt = prompts->items; prompt < prompts->items + prompts->count;
         prompt++) {
        if (!prompt->text.len)
            continue;
        buf_printf(out, "%s\"%s\":{", out->len ? "," : "", prompt->id);
        elicit_add_request(prompt, out);
        buf_add_char(out, '}');
    }
}

/* One form at a time. `asked` is the approval of the last. Returns as question_ask() does. */
static int ask_first(struct mcp_call *call, const struct prompts *prompts, char asked[ID_SIZE])
{
    const struct prompt *first = prompts->items;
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

static const char *next_step(const struct prompts *prompts, bool is_asked)
{
    if (!prompts->count)
        return "Call poll with the handle. Do not start it again.";
    if (is_asked)
        return "The user has been asked, and has not answered yet. Call poll with the handle. Do "
               "not start it again.";
    return "Only a person can approve. Tell the user that this waits in Cordon's inbox (its page, "
           "or `cordon approvals ls`). Then call poll with the handle. Do not start it again.";
}

static void give_handle(const struct operation *operation, const struct prompts *prompts,
                        bool is_asked, struct tool_result *out)
{
    auto_buf struct buf json = { .failed = prompts->names.failed };
    buf_printf(&json, "{\"status\":\"%s\"", prompts->count ? "waiting_for_approval" : "running");
    json_add_text_member(&json, "handle", operation->handle);
    if (prompts->count)
        buf_printf(&json, ",\"approvals\":[%s]", buf_span(&prompts->names).data);
    if (prompts->has_unknown_outcome)
        json_add_text_member(&json, "warning", unknown_outcome_warning);
    json_add_text_member(&json, "next", next_step(prompts, is_asked));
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

/* How one request follows an operation. */
struct follower {
    struct operation *operation;
    uint64_t deadline_us, round;
    bool is_stateless;
    bool asks;           /* The client's user can still be asked. */
    bool awaits_inbox;   /* It waits even for what only the inbox can decide. */
    char asked[ID_SIZE]; /* The approval whose form was sent last. */
};

/* Returns 1 if the result is now a request for input. */
static int ask_user(struct mcp_call *call, struct follower *follower, const struct prompts *prompts,
                    struct tool_result *out)
{
    if (follower->is_stateless) {
        require_input(prompts, &out->input_requests);
        snprintf(out->request_state, sizeof(out->request_state), "%" PRIu64 " %s",
                 follower->round + 1, follower->operation->handle);
        follower->asks = false;
        return out->input_requests.len > 0;
    }

    int rc = ask_first(call, prompts, follower->asked);
    follower->asks = rc > 0;
    follower->awaits_inbox &= follower->asks || !follower->asked[0];
    return MIN(rc, 0);
}

/* For one that has not ended. Returns 1 if the request is to end now, with a result. */
static int review(struct mcp_call *call, struct follower *follower, struct tool_result *out)
{
    auto_with(prompts_free) struct prompts prompts = { 0 };
    int rc = find_prompts(call, follower->operation, &prompts);
    if (rc == 0 && prompts.count && follower->asks)
        rc = ask_user(call, follower, &prompts, out);
    if (rc != 0)
        return rc;

    bool is_stuck = prompts.count && !follower->asks && !follower->awaits_inbox;
    if (!is_stuck && monotonic_us() < follower->deadline_us)
        return 0;
    give_handle(follower->operation, &prompts, follower->asks, out);
    return 1;
}

int operation_follow(struct mcp_call *call, struct operation *operation, bool is_poll,
                     struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    uint64_t patience_ms = is_poll ? poll_patience_ms(call) : MCP_PATIENCE_MS;
    struct follower follower = { operation, call->started_us + patience_ms * 1000 };
    follower.is_stateless = client->version && version_is_stateless(client->version);

    int rc = 0;
    char handle[HANDLE_SIZE];
    if (follower.is_stateless && operation_read_state(call, handle, &follower.round))
        rc = apply_responses(call, operation);
    if (rc < 0)
        return rc;

    bool is_put_off = rc;
    follower.asks =
        client->may_decide && client->can_elicit && !is_put_off && follower.round < MAX_ROUNDS;
    follower.awaits_inbox = is_poll && !is_put_off;
    if (!call->is_in_batch)
        memcpy(call->handle, operation->handle, sizeof(call->handle));

    rc = 0;
    for (bool is_first = true; rc == 0; is_first = false) {
        rc = operation->step(call, operation, is_first, out);
        if (rc != 0)
            break;

        /* Its form stays open, for a later request. */
        rc = review(call, &follower, out);
        if (rc > 0)
            return 0;
    }
    question_withdraw(call, follower.asked);
    return MIN(rc, 0);
}

int operation_resume(struct mcp_call *call, const char *handle, bool is_poll,
                     struct tool_result *out)
{
    if (span_starts(span_of(handle), "run_"))
        return script_resume(call, handle, is_poll, out);
    return exec_resume(call, handle, is_poll, out);
}

int tool_poll(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    struct poll_arguments {
        char handle[HANDLE_SIZE];
        uint64_t seconds;
    } given = { 0 };
    static const struct member members[] = {
        { "handle", CHARS_AT(struct poll_arguments, handle), .is_required = true },
        { "wait_seconds", NUMBER_AT(struct poll_arguments, seconds, 0, UINT32_MAX) },
        { 0 },
    };
    int rc = members_read_known(arguments, members, &given, &call->err);
    if (rc < 0)
        return rc;
    return operation_resume(call, given.handle, true, out);
}
