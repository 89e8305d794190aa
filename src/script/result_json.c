/* A result as JSON. docs/cli.md describes it. */
#include "base/json.h"
#include "script/run.h"

static const char *const call_statuses[] = {
    [CORDON_CALL_PENDING] = "pending",         [CORDON_CALL_FULFILLED] = "fulfilled",
    [CORDON_CALL_REJECTED] = "rejected",       [CORDON_CALL_DENIED] = "denied",
    [CORDON_CALL_INTERRUPTED] = "interrupted", [CORDON_CALL_CANCELLED] = "cancelled",
};

static const char *const interruption_kinds[] = {
    [CORDON_INTERRUPTION_HOST] = "host",
    [CORDON_INTERRUPTION_APPROVAL] = "approval",
    [CORDON_INTERRUPTION_UNKNOWN_OUTCOME] = "unknown-outcome",
};

static void add_separator(struct buf *out)
{
    if (out->len && !strchr("{[:", out->data[out->len - 1]))
        buf_add_char(out, ',');
}

/* These three leave out a member that is NULL or false. */

static void add_json(struct buf *out, const char *key, const char *json)
{
    if (!json)
        return;
    add_separator(out);
    buf_printf(out, "\"%s\":", key);
    json_add_visible(out, span_of(json));
}

static void add_text(struct buf *out, const char *key, const char *text)
{
    if (!text)
        return;
    auto_buf struct buf quoted = { 0 };
    json_add_string(&quoted, span_of(text));
    out->failed |= quoted.failed;
    add_json(out, key, quoted.data);
}

static void add_flag(struct buf *out, const char *key, bool flag)
{
    add_json(out, key, flag ? "true" : NULL);
}

static void add_call(struct buf *out, const struct cordon_call_info *call)
{
    add_text(out, "hostFunctionName", call->name);
    add_json(out, "arguments", call->arguments ?: "null");
    add_text(out, "status", call_statuses[call->status]);
    add_text(out, "idempotencyKey", call->idempotency_key);
    add_json(out, "started", call->started ? "true" : "false");
    add_flag(out, "replayed", call->replayed);
    if (call->error_code) {
        add_json(out, "error", "{");
        add_text(out, "code", call->error_code);
        add_text(out, "message", call->error_message);
        add_text(out, "cause", call->error_cause);
        buf_add_char(out, '}');
    }
}

static void add_interruption(struct buf *out, const struct cordon_call_info *call)
{
    add_text(out, "id", call->interruption_id);
    add_text(out, "kind", interruption_kinds[call->interruption_kind]);
    add_text(out, "hostFunctionName", call->name);
    add_json(out, "arguments", call->arguments);
    add_json(out, "payload", call->payload);
    add_text(out, "idempotencyKey", call->idempotency_key);
}

static void add_calls(struct buf *out, const char *key, cordon_call *const *calls, size_t count,
                      void (*add)(struct buf *out, const struct cordon_call_info *call))
{
    add_json(out, key, "[");
    for (size_t i = 0; i < count; i++) {
        buf_add_str(out, i ? ",{" : "{");
        add(out, cordon_call_info(calls[i]));
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

static void add_result(struct buf *out, const struct cordon_result *result)
{
    static const char *const statuses[] = { [CORDON_COMPLETED] = "completed",
                                            [CORDON_INTERRUPTED] = "interrupted",
                                            [CORDON_FAILED] = "failed" };
    buf_add_char(out, '{');
    add_text(out, "status", statuses[result->status]);
    add_json(out, "value", result->value);
    if (result->status == CORDON_FAILED) {
        add_json(out, "error", "{");
        add_text(out, "code", result->error_code);
        add_text(out, "name", result->error_name);
        add_text(out, "message", result->error_message);
        add_text(out, "stack", result->error_stack);
        add_text(out, "cause", result->error_cause);
        buf_add_char(out, '}');
    }
    add_text(out, "continuation", result->continuation);
    if (result->status == CORDON_INTERRUPTED)
        add_calls(out, "interruptions", result->interruptions, result->interruption_count,
                  add_interruption);

    add_json(out, "logs", "[");
    for (size_t i = 0; i < result->log_count; i++) {
        buf_add_str(out, i ? ",{" : "{");
        add_text(out, "level", result->logs[i].level);
        add_text(out, "text", result->logs[i].text);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
    add_flag(out, "logsTruncated", result->logs_truncated);
    add_calls(out, "calls", result->calls, result->call_count, add_call);
    add_flag(out, "repeated", result->repeated);
    if (result->already_resolved_count)
        add_calls(out, "alreadyResolved", result->already_resolved, result->already_resolved_count,
                  add_call);
    buf_add_char(out, '}');
}

const char *cordon_run_json(cordon_run *run)
{
    if (run->phase == RUN_ENDED && !run->json.len) {
        add_result(&run->json, &run->result);
        if (run->json.failed)
            buf_free(&run->json);
    }
    return run->json.data;
}
