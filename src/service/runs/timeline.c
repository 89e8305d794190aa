/*
 * What a run's caller is told of it: its events, its calls and its outcome. A failed call's cause
 * can hold a tool's stderr, so it goes to the operator's log and no further.
 */
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "script/result_json.h"
#include "service/runs/attempt.h"

enum {
    /* A timeline can lag this much. A run that ends sooner is stored once. */
    SAVE_DELAY_US = 50000,
    MAX_EVENT_ARGUMENTS_BYTES = 4096,
    MAX_LISTED_ARGUMENTS_BYTES = 1024 * 1024,
    ARGUMENTS_START_BYTES = 400
};

void attempt_save_later(struct attempt *attempt)
{
    attempt->save_by_us = MIN(attempt->save_by_us, monotonic_us() + SAVE_DELAY_US);
}

void timeline_add(struct attempt *attempt, const char *type, const struct buf *json)
{
    buf_add_u64(&attempt->events, wall_ms());
    buf_add_field(&attempt->events, span_of(type));
    buf_add_field(&attempt->events, json ? buf_span(json) : span_of("{}"));
    attempt->events.failed |= json && json->failed;
    if (!attempt->is_stored_only_if_it_calls || attempt_has_row(attempt))
        attempt_save_later(attempt);
}

bool timeline_next(struct reader *events, struct run_event *out)
{
    *out = (struct run_event){ 0 };
    return read_u64(events, &out->time_ms) && read_field(events, &out->type) &&
           read_field(events, &out->json);
}

void timeline_add_log(struct attempt *attempt, const struct cordon_log *log)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_text_member(&json, "level", log->level);
    json_add_text_member(&json, "text", log->text);
    buf_add_char(&json, '}');
    timeline_add(attempt, "log", &json);
}

/* `max_bytes` is for its arguments, and zero leaves them out. */
static void add_call(struct buf *out, const struct cordon_call_info *call, size_t max_bytes)
{
    buf_add_char(out, '{');
    json_add_count_member(out, "call", call->index);
    json_add_text_member(out, "hostFunctionName", call->name);
    /* However much came before it, so that no script can hide a call from its approver. */
    struct span arguments = { call->arguments ?: "", call->arguments_len };
    if (arguments.len <= MAX(max_bytes, (size_t)ARGUMENTS_START_BYTES) && max_bytes)
        json_add_raw_member(out, "arguments", arguments);
    else if (max_bytes)
        json_add_span_member(out, "argumentsStart", utf8_cut(arguments, ARGUMENTS_START_BYTES));
    json_add_text_member(out, "status", call_statuses[call->status]);
    json_add_raw_member(out, "started", span_of(call->started ? "true" : "false"));
    json_add_text_member(out, "idempotencyKey", call->idempotency_key);
    if (call->error_code) {
        json_add_raw_member(out, "error", span_of("{"));
        json_add_text_member(out, "code", call->error_code);
        json_add_text_member(out, "message", call->error_message);
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
}

void timeline_add_call(struct attempt *attempt, const struct cordon_call_info *call)
{
    auto_buf struct buf json = { 0 };
    add_call(&json, call, MAX_EVENT_ARGUMENTS_BYTES);
    timeline_add(attempt, "call", &json);
}

void timeline_add_answer(struct attempt *attempt, const struct cordon_call_info *call)
{
    /* It is to be tried again, which the timeline shows as another "call". */
    if (call->status == CORDON_CALL_PENDING)
        return;
    auto_buf struct buf json = { 0 };
    add_call(&json, call, 0);
    timeline_add(attempt, "answer", &json);
    if (call->error_cause)
        log_message("warn", "tool", attempt->id, call->error_cause);
    else if (call->status == CORDON_CALL_INTERRUPTED &&
             call->interruption_kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME)
        log_message("warn", "tool", attempt->id, call->payload);
}

static void add_error(struct buf *out, const struct cordon_result *result)
{
    buf_add_str(out, "{\"error\":{");
    json_add_text_member(out, "code", result->error_code);
    json_add_text_member(out, "name", result->error_name);
    json_add_text_member(out, "message", result->error_message);
    json_add_text_member(out, "stack", result->error_stack);
    json_add_raw_member(out, "details", span_of(result->error_details));
    buf_add_char(out, '}');
}

static void outcome_add(const char *id, const struct cordon_result *result, struct buf *outcome)
{
    if (span_is(span_of(result->error_code), "RUN_ERROR") && !result->error_name) {
        log_message("error", "run", id, result->error_message);
        add_error(outcome, &(struct cordon_result){
                               .error_code = result->error_code,
                               .error_message =
                                   "The server could not go on with the run: its log says why." });
    } else if (result->status == CORDON_FAILED) {
        add_error(outcome, result);
    } else {
        buf_add_char(outcome, '{');
    }
    json_add_raw_member(outcome, "value", span_of(result->value));
    json_add_flag_member(outcome, "logsTruncated", result->logs_truncated);
    buf_add_char(outcome, '}');
}

static void outcome_add_calls(const struct cordon_result *result, struct buf *calls)
{
    for (size_t i = 0; i < result->call_count; i++) {
        const struct cordon_call_info *call = cordon_call_info(result->calls[i]);
        buf_add_char(calls, i ? ',' : '[');
        add_call(calls, call,
                 MAX_LISTED_ARGUMENTS_BYTES - MIN(calls->len, MAX_LISTED_ARGUMENTS_BYTES - 1U));
    }
    buf_add_str(calls, result->call_count ? "]" : "");
}

static void end_in_state(struct attempt *attempt, enum run_state state)
{
    attempt->outcome.state = state;
    timeline_add(attempt, run_state_name(state), NULL);
    attempt->save_by_us = 0;
}

void attempt_fail(struct attempt *attempt, const char *code, const char *message)
{
    struct cordon_result result = { .error_code = code, .error_message = message };
    add_error(&attempt->outcome.json, &result);
    buf_add_char(&attempt->outcome.json, '}');
    end_in_state(attempt, RUN_STATE_FAILED);
}

void attempt_end(struct attempt *attempt)
{
    static const enum run_state states[] = { [CORDON_COMPLETED] = RUN_STATE_COMPLETED,
                                             [CORDON_INTERRUPTED] = RUN_STATE_PAUSED,
                                             [CORDON_FAILED] = RUN_STATE_FAILED };
    const struct cordon_result *result = cordon_run_result(attempt->run);
    outcome_add(attempt->id, result, &attempt->outcome.json);
    outcome_add_calls(result, &attempt->outcome.calls);
    end_in_state(attempt, states[result->status]);
}
