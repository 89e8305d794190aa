/* A failed call's cause can hold a tool's stderr, so it goes to the operator's log and no further.
 */
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "script/result_json.h"
#include "script/token.h"
#include "server/runs/attempt.h"
#include "store/approvals.h"
#include "store/runs.h"
#include "tools/arguments.h"

#include <errno.h>

enum {
    /* A timeline can lag this much. A run that ends sooner is stored once. */
    SAVE_DELAY_US = 50000,
    MAX_EVENT_ARGUMENTS_BYTES = 4096,
    MAX_LISTED_ARGUMENTS_BYTES = 1024 * 1024,
    ARGUMENTS_START_BYTES = 400,
    SUMMARY_BYTES = 120
};

void journal_note(struct attempt *attempt, const char *type, const struct buf *json)
{
    buf_add_u64(&attempt->events, wall_ms());
    buf_add_field(&attempt->events, span_of(type));
    buf_add_field(&attempt->events, json ? buf_span(json) : span_of("{}"));
    attempt->events.failed |= json && json->failed;
    attempt->save_by_us = MIN(attempt->save_by_us, monotonic_us() + SAVE_DELAY_US);
}

void journal_note_log(struct attempt *attempt, const struct cordon_log *log)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_text_member(&json, "level", log->level);
    json_add_text_member(&json, "text", log->text);
    buf_add_char(&json, '}');
    journal_note(attempt, "log", &json);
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

void journal_note_call(struct attempt *attempt, const struct cordon_call_info *call)
{
    auto_buf struct buf json = { 0 };
    add_call(&json, call, MAX_EVENT_ARGUMENTS_BYTES);
    journal_note(attempt, "call", &json);
}

void journal_note_answer(struct attempt *attempt, const struct cordon_call_info *call)
{
    /* It is to be tried again, which the timeline shows as another "call". */
    if (call->status == CORDON_CALL_PENDING)
        return;
    auto_buf struct buf json = { 0 };
    add_call(&json, call, 0);
    journal_note(attempt, "answer", &json);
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

void journal_fail(struct attempt *attempt, const char *code, const char *message)
{
    add_error(&attempt->failure,
              &(struct cordon_result){ .error_code = code, .error_message = message });
    buf_add_char(&attempt->failure, '}');
    attempt->has_ended = true;
    attempt->save_by_us = 0;
}

void journal_add_outcome(const char *id, const struct cordon_result *result, struct buf *outcome)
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

void journal_add_calls(const struct cordon_result *result, struct buf *calls)
{
    for (size_t i = 0; i < result->call_count; i++) {
        const struct cordon_call_info *call = cordon_call_info(result->calls[i]);
        buf_add_char(calls, i ? ',' : '[');
        add_call(calls, call,
                 MAX_LISTED_ARGUMENTS_BYTES - MIN(calls->len, MAX_LISTED_ARGUMENTS_BYTES - 1U));
    }
    buf_add_str(calls, result->call_count ? "]" : "");
}

static int save_row(const struct attempt *attempt, cordon_store *store, struct served_run *row,
                    struct error *err)
{
    if (attempt->has_row)
        return served_runs_update(store, row, err);
    const struct run_order *order = &attempt->order;
    row->summary =
        utf8_cut(text_trim(buf_span(order->file_name.len ? &order->file_name : &order->source)),
                 SUMMARY_BYTES);
    return served_runs_add(store, row, err)
               ?: audit_add(store,
                            &(struct audit_entry){ attempt->tenant, attempt->actor, "run.create",
                                                   attempt->id },
                            err);
}

static int save_events(const struct attempt *attempt, cordon_store *store, struct error *err)
{
    struct reader in = { buf_span(&attempt->events) };
    struct run_event event;
    int rc = 0;
    while (rc == 0 && read_u64(&in, &event.time_ms) && read_field(&in, &event.type) &&
           read_field(&in, &event.json))
        rc = run_events_add(store, span_of(attempt->id), &event, err);
    return rc;
}

static int save_approvals(const struct attempt *attempt, const struct cordon_result *result,
                          cordon_store *store, struct error *err)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < result->interruption_count; i++) {
        const struct cordon_call_info *call = cordon_call_info(result->interruptions[i]);
        auto_buf struct buf shown = { 0 };
        struct approval approval = {
            .tenant = span_of(attempt->tenant),
            .created_ms = wall_ms(),
            .expires_ms = wall_ms() + attempt->approval_ms,
            .action = span_of(call->name),
            .run = span_of(attempt->id),
            .interruption = span_of(call->interruption_id),
            .reason = span_of(interruption_kinds[call->interruption_kind]),
            .call = call->index,
            .line = call->line,
            .arguments = arguments_show(call, &shown),
            .payload =
                span_of(call->interruption_kind == CORDON_INTERRUPTION_HOST ? call->payload : NULL),
        };
        rc = approvals_add(store, &approval, (char[ID_SIZE]){ 0 }, err);
    }
    return rc;
}

static bool copy_handle(const struct served_run *row, void *out)
{
    buf_add_span(out, row->handle);
    return false;
}

/* The ledger of one that has ended has its tools' answers, which nothing needs any more. */
static int settle_ledger(const struct attempt *attempt, bool is_paused, cordon_store *store,
                         struct error *err)
{
    auto_buf struct buf text = { 0 };
    struct handle handle = { 0 };
    struct span ledger = { (const char *)handle.run_id, sizeof(handle.run_id) };
    int rc = served_runs_find(store, attempt->tenant, attempt->id, false, copy_handle, &text, err);
    if (rc == 0 && text.len)
        rc = handle_decode(buf_span(&text), store_handle_key(store), &handle, err)
                 ?: is_paused ? 0
                              : runs_remove(store, ledger, err);
    return rc ?: served_runs_measure(store, attempt->id, ledger, err);
}

static int close_attempt(const struct attempt *attempt, const struct served_run *row,
                         cordon_store *store, struct error *err)
{
    bool is_paused = span_is(row->state, "paused");
    int rc = run_events_add(store, row->id,
                            &(struct run_event){ 0, wall_ms(), row->state, span_of("{}") }, err);
    if (rc < 0 || (!attempt->has_row && !row->handle.len))
        return rc;
    return approvals_close_run(store, row->id, !is_paused, err)
        ?: (is_paused ? save_approvals(attempt, cordon_run_result(attempt->run), store, err) : 0)
        ?: settle_ledger(attempt, is_paused, store, err);
}

int journal_save(struct attempt *attempt, cordon_store *store, struct error *err)
{
    static const char *const states[] = {
        "running", [CORDON_COMPLETED] = "completed", [CORDON_INTERRUPTED] = "paused",
        [CORDON_FAILED] = "failed"
    };
    const struct cordon_result *result =
        attempt->run && attempt->has_ended ? cordon_run_result(attempt->run) : NULL;
    auto_buf struct buf outcome = { 0 };
    auto_buf struct buf calls = { 0 };
    buf_add_span(&outcome, buf_span(&attempt->failure));
    if (result) {
        journal_add_outcome(attempt->id, result, &outcome);
        journal_add_calls(result, &calls);
    }
    if (outcome.failed || calls.failed || attempt->events.failed || attempt->failure.failed)
        return fail(err, -ENOMEM, "out of memory");
    struct served_run row = {
        .id = span_of(attempt->id),
        .tenant = span_of(attempt->tenant),
        .created_by = span_of(attempt->actor),
        .state = span_of(states[result               ? result->status
                                : attempt->has_ended ? CORDON_FAILED
                                                     : 0]),
        .created_ms = attempt->created_ms,
        .handle = span_of(attempt->run ? cordon_run_handle(attempt->run) : NULL),
        .outcome = buf_span(&outcome),
        .calls = buf_span(&calls),
        .request = buf_span(&attempt->request),
        .stored_bytes = attempt->request.len + outcome.len + calls.len + attempt->events.len,
    };
    /* An update writes the whole row again, body and all. */
    bool is_current = attempt->has_row && attempt->has_stored_handle && !attempt->has_ended;
    int rc =
        (is_current ? 0 : save_row(attempt, store, &row, err)) ?: save_events(attempt, store, err);
    return rc == 0 && attempt->has_ended ? close_attempt(attempt, &row, store, err) : rc;
}
