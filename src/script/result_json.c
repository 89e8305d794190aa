#include "script/result_json.h"

#include "base/json.h"
#include "script/run.h"

const char *const call_statuses[] = {
    [CORDON_CALL_PENDING] = "pending",         [CORDON_CALL_FULFILLED] = "fulfilled",
    [CORDON_CALL_REJECTED] = "rejected",       [CORDON_CALL_DENIED] = "denied",
    [CORDON_CALL_INTERRUPTED] = "interrupted", [CORDON_CALL_CANCELLED] = "cancelled",
};

const char *const interruption_kinds[] = {
    [CORDON_INTERRUPTION_HOST] = "host",
    [CORDON_INTERRUPTION_APPROVAL] = "approval",
    [CORDON_INTERRUPTION_UNKNOWN_OUTCOME] = "unknown-outcome",
};

struct result_writer {
    struct buf *out;
    value_writer *add_value;
    size_t *listing_room;
};

static void add_value(struct result_writer to, const char *key, const char *json)
{
    if (!json)
        return;
    json_add_key(to.out, key);
    to.add_value(to.out, span_of(json));
}

static void add_call(struct result_writer to, const struct cordon_call_info *call)
{
    struct buf *out = to.out;
    json_add_text_member(out, "hostFunctionName", call->name);
    bool fits = call->arguments && call->arguments_len <= *to.listing_room;
    *to.listing_room -= fits ? call->arguments_len : 0;
    add_value(to, "arguments", fits ? call->arguments : "null");
    json_add_text_member(out, "status", call_statuses[call->status]);
    json_add_text_member(out, "idempotencyKey", call->idempotency_key);
    json_add_raw_member(out, "started", span_of(call->started ? "true" : "false"));
    json_add_flag_member(out, "replayed", call->replayed);
    if (call->error_code) {
        json_add_raw_member(out, "error", span_of("{"));
        json_add_text_member(out, "code", call->error_code);
        json_add_text_member(out, "message", call->error_message);
        json_add_text_member(out, "cause", call->error_cause);
        buf_add_char(out, '}');
    }
}

static void add_interruption(struct result_writer to, const struct cordon_call_info *call)
{
    json_add_text_member(to.out, "id", call->interruption_id);
    json_add_text_member(to.out, "kind", interruption_kinds[call->interruption_kind]);
    json_add_text_member(to.out, "hostFunctionName", call->name);
    add_value(to, "arguments", call->arguments);
    add_value(to, "payload", call->payload);
    json_add_text_member(to.out, "idempotencyKey", call->idempotency_key);
    json_add_count_member(to.out, "call", call->index);
}

static void add_calls(struct result_writer to, const char *key, cordon_call *const *calls,
                      size_t count,
                      void (*add)(struct result_writer to, const struct cordon_call_info *call))
{
    json_add_raw_member(to.out, key, span_of("["));
    for (size_t i = 0; i < count; i++) {
        buf_add_str(to.out, i ? ",{" : "{");
        add(to, cordon_call_info(calls[i]));
        buf_add_char(to.out, '}');
    }
    buf_add_char(to.out, ']');
}

static void add_error(struct result_writer to, const struct cordon_result *result)
{
    json_add_raw_member(to.out, "error", span_of("{"));
    json_add_text_member(to.out, "code", result->error_code);
    json_add_text_member(to.out, "name", result->error_name);
    json_add_text_member(to.out, "message", result->error_message);
    json_add_text_member(to.out, "stack", result->error_stack);
    json_add_text_member(to.out, "cause", result->error_cause);
    add_value(to, "details", result->error_details);
    if (result->error_call)
        json_add_count_member(to.out, "call", result->error_call->index);
    buf_add_char(to.out, '}');
}

void result_add_json(struct buf *out, const struct cordon_result *result, value_writer *write,
                     size_t listing_room)
{
    static const char *const statuses[] = { [CORDON_COMPLETED] = "completed",
                                            [CORDON_INTERRUPTED] = "interrupted",
                                            [CORDON_FAILED] = "failed" };
    struct result_writer to = { out, write, &listing_room };
    buf_add_char(out, '{');
    json_add_text_member(out, "status", statuses[result->status]);
    add_value(to, "value", result->value);
    if (result->status == CORDON_FAILED)
        add_error(to, result);
    json_add_text_member(out, "continuation", result->continuation);
    if (result->status == CORDON_INTERRUPTED)
        add_calls(to, "interruptions", result->interruptions, result->interruption_count,
                  add_interruption);

    json_add_raw_member(out, "logs", span_of("["));
    for (size_t i = 0; i < result->log_count; i++) {
        buf_add_str(out, i ? ",{" : "{");
        json_add_text_member(out, "level", result->logs[i].level);
        json_add_text_member(out, "text", result->logs[i].text);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
    json_add_flag_member(out, "logsTruncated", result->logs_truncated);
    add_calls(to, "calls", result->calls, result->call_count, add_call);
    json_add_flag_member(out, "repeated", result->repeated);
    if (result->already_resolved_count)
        add_calls(to, "alreadyResolved", result->already_resolved, result->already_resolved_count,
                  add_call);
    buf_add_char(out, '}');
}

const char *cordon_run_json(cordon_run *run)
{
    if (run->phase == RUN_ENDED && !run->json.len) {
        auto_buf struct buf raw = { 0 };
        result_add_json(&raw, &run->result, buf_add_span, SIZE_MAX);
        json_add_visible(&run->json, buf_span(&raw));
        if (raw.failed || run->json.failed)
            buf_free(&run->json);
    }
    return run->json.data;
}
