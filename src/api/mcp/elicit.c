/* Asking the client's user. A client that accepts a form without filling it in approves nothing. */
#include "api/mcp/tools.h"
#include "base/json.h"
#include "service/approvals/approvals.h"

#define FORM                                                                                       \
    "{\"type\":\"object\",\"properties\":{"                                                        \
    "\"approve\":{\"type\":\"boolean\",\"title\":\"Approve\",\"default\":false},"                  \
    "\"note\":{\"type\":\"string\",\"title\":\"Note\",\"maxLength\":250,"                          \
    "\"description\":\"Recorded with the decision. The program is told a denial's.\"}},"           \
    "\"required\":[\"approve\"]}"

void elicit_add_request(const struct prompt *prompt, struct buf *out)
{
    auto_buf struct buf message = { .failed = prompt->text.failed };
    buf_printf(&message, "An agent's program needs your approval.\n%s",
               buf_span(&prompt->text).data);
    json_add_text_member(out, "method", "elicitation/create");
    json_add_raw_member(out, "params", span_of("{"));
    json_add_span_member(out, "message", buf_span(&message));
    json_add_raw_member(out, "requestedSchema", span_of(FORM));
    buf_add_char(out, '}');
    out->failed |= message.failed;
}

int elicit_apply(struct mcp_call *call, const char *id, const struct field *result)
{
    /* A refusal counts whatever its content is, and a decision whatever its note is. */
    struct field form = field_of(result, "content");
    char note[MAX_NOTE_BYTES + 1] = "";
    field_copy(MEMBER(&form, "note"), note, sizeof(note), &call->err);

    const struct mcp_client *client = &call->client;
    struct span action = field_of(result, "action").json, choice = field_of(&form, "approve").json;
    bool accepts = span_is(action, "\"accept\""), approves = accepts && span_is(choice, "true");
    bool denies = span_is(action, "\"decline\"") || (accepts && span_is(choice, "false"));
    if (!client->may_decide || !(approves || denies))
        return 0;

    struct decision decision = { id, approves, note };
    int rc = approvals_decide(client->service, client->decider, &decision, &call->err);
    return rc == 0 || rc == ERR_ALREADY_DECIDED ? 1 : rc;
}
