#include "bridge/events.h"

#include "base/json.h"
#include "base/text.h"
#include "script/result_json.h"

#include <errno.h>

enum {
    LISTED_ARGUMENT_BYTES = 4 << 20
};

static void begin(struct buf *out, const char *type, uint64_t id)
{
    json_add_separator(out);
    buf_add_char(out, '{');
    json_add_text_member(out, "type", type);
    json_add_count_member(out, "id", id);
}

void event_add_accepted(struct buf *out, uint64_t id)
{
    begin(out, "accepted", id);
    buf_add_char(out, '}');
}

void event_add_refused(struct buf *out, uint64_t id, int rc, const struct cordon_error *error)
{
    auto_buf struct buf message = { 0 };
    text_add_clean(&message, span_of(error->message));
    begin(out, "refused", id);
    json_add_text_member(out, "message", buf_span(&message).data);
    json_add_flag_member(out, "isMisuse", rc == -EINVAL);
    buf_add_char(out, '}');
}

void event_add_done(struct buf *out, uint64_t id, struct span json)
{
    begin(out, "done", id);
    json_add_key(out, "value");
    buf_add_span(out, json);
    buf_add_char(out, '}');
}

void event_add_terms(struct buf *out, uint64_t id, const struct cordon_call_info *call)
{
    begin(out, "terms", id);
    json_add_text_member(out, "runId", cordon_run_id(call->run));
    json_add_count_member(out, "deadlineUs", call->deadline_us);
    json_add_count_member(out, "maxBytes", call->max_output_bytes);
    buf_add_char(out, '}');
}

static const char *name_of(const struct cordon_call_info *call)
{
    if (call->kind == CORDON_CALL_RESOLVE)
        return "moduleLoader.normalize";
    return call->kind == CORDON_CALL_LOAD ? "moduleLoader.load" : call->name;
}

void event_add_call(struct buf *out, uint64_t id, const struct cordon_call_info *call)
{
    begin(out, "call", id);
    json_add_count_member(out, "index", call->index);
    json_add_text_member(out, "name", name_of(call));
    json_add_text_member(out, "arguments", call->arguments);
    json_add_text_member(out, "idempotencyKey", call->idempotency_key);
    json_add_flag_member(out, "isLoader", call->kind >= CORDON_CALL_RESOLVE);
    json_add_flag_member(out, "isSync", call->kind != CORDON_CALL_ASYNC);
    /* The library hands out such a call only once someone has approved it. */
    json_add_flag_member(out, "isApproved", call->flags & CORDON_APPROVAL);
    if (call->resolution) {
        json_add_key(out, "resume");
        buf_add_char(out, '{');
        json_add_text_member(out, "interruptionId", call->interruption_id);
        json_add_text_member(out, "payload", call->payload);
        json_add_text_member(out, "resolution", call->resolution);
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
}

void event_add_log(struct buf *out, uint64_t id, const struct cordon_log *log)
{
    auto_buf struct buf printable = { 0 };
    text_add_visible(&printable, (struct span){ log->text, log->text_len }, true);
    out->failed |= printable.failed;
    begin(out, "log", id);
    json_add_text_member(out, "level", log->level);
    json_add_text_member(out, "text", log->text);
    json_add_text_member(out, "printable", buf_span(&printable).data);
    buf_add_char(out, '}');
}

void event_add_outcome(struct buf *out, const char *type, uint64_t id,
                       const struct cordon_result *result)
{
    begin(out, type, id);
    json_add_key(out, "outcome");
    result_add_json(out, result, json_add_string, LISTED_ARGUMENT_BYTES);
    buf_add_char(out, '}');
}

void stored_run_add_json(const struct cordon_stored_run *run, void *list)
{
    struct buf *out = list;
    json_add_separator(out);
    buf_add_char(out, '{');
    json_add_text_member(out, "runId", run->run_id);
    json_add_text_member(out, "state", run->state);
    json_add_text_member(out, "continuation", run->continuation);
    json_add_count_member(out, "updatedAtMs", (uint64_t)run->updated_at_ms);
    json_add_count_member(out, "expiresAtMs", (uint64_t)run->expires_at_ms);
    buf_add_char(out, '}');
}
