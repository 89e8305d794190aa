/* Asking the client's user. A client that accepts a form without filling it in approves nothing. */
#include "base/json.h"
#include "mcp/tools.h"
#include "store/approvals.h"

#include <errno.h>

#define FORM                                                                                       \
    "{\"type\":\"object\",\"properties\":{"                                                        \
    "\"approve\":{\"type\":\"boolean\",\"title\":\"Approve\",\"default\":false},"                  \
    "\"note\":{\"type\":\"string\",\"title\":\"Note\",\"maxLength\":250,"                          \
    "\"description\":\"Recorded with the decision. The program is told a denial's.\"}},"           \
    "\"required\":[\"approve\"]}"

void elicit_add_request(const struct doubt *doubt, struct buf *out)
{
    auto_buf struct buf message = { .failed = doubt->text.failed };
    buf_printf(&message, "An agent's program needs your approval.\n%s",
               buf_span(&doubt->text).data);
    json_add_text_member(out, "method", "elicitation/create");
    json_add_raw_member(out, "params", span_of("{"));
    json_add_span_member(out, "message", buf_span(&message));
    json_add_raw_member(out, "requestedSchema", span_of(FORM));
    buf_add_char(out, '}');
    out->failed |= message.failed;
}

int elicit_apply(struct mcp_call *call, const char *id, const struct field *result)
{
    const struct mcp_client *client = &call->client;
    struct field content = field_of(result, "content");
    struct span action = field_of(result, "action").json,
                choice = field_of(&content, "approve").json;
    bool accepts = span_is(action, "\"accept\""), approves = accepts && span_is(choice, "true");
    bool denies = span_is(action, "\"decline\"") || (accepts && span_is(choice, "false"));
    if (!client->may_decide || !(approves || denies))
        return 0;
    char note[MAX_NOTE_BYTES + 1] = "";
    struct cordon_store *store;
    field_copy(MEMBER(&content, "note"), note, sizeof(note), &call->err);
    int rc = client->host->find_store(call, &store)
                 ?: approvals_decide(store,
                                     &(struct decision){ id, NULL, approves, client->actor, note },
                                     &call->err);
    return rc == 0 || rc == -EALREADY ? 1 : rc;
}

static bool note_pending(const struct approval *approval, void *is_pending)
{
    *(bool *)is_pending = span_is(approval->state, "pending");
    return false;
}

static int is_decided(struct mcp_call *call, const char *id)
{
    struct cordon_store *store;
    bool is_pending = false;
    return call->client.host->find_store(call, &store)
               ?: approvals_list(store, &(struct approval_query){ .id = id, .is_brief = true },
                                 note_pending, &is_pending, &call->err)
               ?: !is_pending;
}

int elicit_ask(struct mcp_call *call, const struct doubt *doubt)
{
    const struct mcp_host *host = call->client.host;
    auto_with(question_end) struct question question;
    auto_buf struct buf json = { 0 };
    int rc = question_start(&question, call->client.scope, &call->err);
    buf_printf(&json, "{\"jsonrpc\":\"2.0\",\"id\":\"%s\"", question.id);
    elicit_add_request(doubt, &json);
    buf_add_char(&json, '}');
    if (rc < 0 || (rc = host->send(call, &json)) < 0)
        return rc;
    do
        if ((rc = mcp_wait(call, question.fd)) > 0)
            return elicit_apply(call, doubt->id, &(struct field){ buf_span(&question.result) });
    while (rc == 0 && (rc = is_decided(call, doubt->id)) == 0);
    buf_truncate(&json, 0);
    buf_printf(&json,
               "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":"
               "{\"requestId\":\"%s\"}}",
               question.id);
    host->send(call, &json);
    return rc;
}
