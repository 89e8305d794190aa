/* The ways in which an attempt ends. */
#include "base/base64.h"
#include "base/text.h"
#include "base/time.h"
#include "script/run.h"

#include <stdarg.h>
#include <stdio.h>

void run_report(const cordon_run *run, struct cordon_result *result)
{
    result->logs = buf_items(&run->logs, struct cordon_log);
    result->log_count = buf_count(&run->logs, struct cordon_log);
    result->calls = buf_items(&run->ledger.calls, cordon_call *);
    result->call_count = ledger_call_count(&run->ledger);
    result->already_resolved = buf_items(&run->already_resolved, cordon_call *);
    result->already_resolved_count = buf_count(&run->already_resolved, cordon_call *);
}

/* Makes the result. `last` is a COMPLETED or FAILED record, or NULL for a pause. */
static void make_result(cordon_run *run, const struct record *last)
{
    struct cordon_result *result = &run->result;
    if (!last) {
        result->status = CORDON_INTERRUPTED;
        result->continuation = run->token.data;
        result->interruptions = buf_items(&run->interruptions, cordon_call *);
        result->interruption_count = buf_count(&run->interruptions, cordon_call *);
    } else if (last->type == RECORD_COMPLETED) {
        result->status = CORDON_COMPLETED;
        result->value = last->text[TEXT_VALUE].data;
        result->value_len = last->text[TEXT_VALUE].len;
    } else {
        result->status = CORDON_FAILED;
        result->error_code = last->text[TEXT_CODE].data;
        result->error_message = last->text[TEXT_MESSAGE].data;
        result->error_name = text_or_null(last->text[TEXT_ERROR_NAME]);
        result->error_stack = text_or_null(last->text[TEXT_STACK]);
        result->error_cause = text_or_null(last->text[TEXT_CAUSE]);
        result->error_details = text_or_null(last->text[TEXT_DETAILS]);
        result->error_call = ledger_call(&run->ledger, last->call);
        result->continuation = run->closed ? NULL : cordon_run_handle(run);
    }
    run_report(run, result);

    /* This closes only our copies of the holds. A tool that is still running keeps its own. */
    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++)
        close_fd(&ledger_call(&run->ledger, index)->hold_fd);
    run->phase = RUN_ENDED;
    run_lock_release(&run->claim);
}

void run_out_of_memory(cordon_run *run)
{
    if (run->phase != RUN_ENDED)
        make_result(run, &(struct record){ RECORD_FAILED,
                                           .text = { span_of(CODE_ERROR),
                                                     span_of("The host ran out of memory.") } });
}

static void end_attempt(cordon_run *run, const struct record *failure)
{
    if (run->phase == RUN_ENDED)
        return;
    if ((run->failure = record_copy(failure)))
        make_result(run, run->failure);
    else
        run_out_of_memory(run);
}

static void fail_by(void (*end)(cordon_run *run, const struct record *failure), cordon_run *run,
                    const char *code, const char *message)
{
    auto_buf struct buf clean = { 0 };
    text_add_clean(&clean, span_of(message));
    if (clean.failed)
        run_out_of_memory(run);
    end(run, &(struct record){ RECORD_FAILED, .text = { span_of(code), buf_span(&clean) } });
}

void run_stop(cordon_run *run, const char *code, const char *message)
{
    fail_by(end_attempt, run, code, message);
}

/* A run that never started a call or paused has had no effect, and leaves nothing in a store. */
static void close_ledger(cordon_run *run, const struct record *last)
{
    /* Whoever aborts a run means to cut its calls off. */
    bool is_aborted = last->type == RECORD_FAILED && span_is(last->text[TEXT_CODE], CODE_ABORTED);
    if (run->phase != RUN_ENDED && !is_aborted) {
        run_warn_of_unseen_effect(run);
        run_warn_of_cut_off_calls(run);
    }
    if (!run_record(run, last) || (run->stored_parts && !run_save(run)))
        return;
    run->closed = true;
    make_result(run, run->ledger.end);
}

void run_complete(cordon_run *run, struct span value)
{
    close_ledger(run, &(struct record){ RECORD_COMPLETED, .text = { value } });
}

void run_fail_with(cordon_run *run, const struct record *failure)
{
    if (run->live && !run->suspension.code)
        close_ledger(run, failure);
    else
        end_attempt(run, failure);
}

void run_fail(cordon_run *run, const char *code, const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    fail_by(run_fail_with, run, code, message);
}

/* The store's record that a token is spent has to last as long as the token does. */
static uint64_t token_expiry_ms(const cordon_run *run)
{
    uint64_t expires_ms = time_add(wall_ms(), run->max_age_ms);
    return run->stored_parts ? MIN(expires_ms, run->stored_expires_ms) : expires_ms;
}

static void make_self_contained_token(cordon_run *run)
{
    auto_buf struct buf bytes = { 0 };
    buf_add_span(&bytes, buf_span(&run->ledger.spec.encoded));
    ledger_encode(&bytes, &run->ledger, 0);
    struct error err;
    if (bytes.failed)
        run_out_of_memory(run);
    else if (run->pause_token == PAUSE_GIVES_BARE_LEDGER)
        base64_encode(&run->token, buf_span(&bytes), BASE64_URL);
    else if (token_sealed_len(bytes.len) > run->limits.max_continuation_bytes)
        run_fail(run, CODE_PROTOCOL,
                 "The continuation exceeds the %u byte size limit (maxContinuationBytes).",
                 run->limits.max_continuation_bytes);
    else if (token_seal(&run->token, buf_items(&run->secrets, struct span)[0], token_expiry_ms(run),
                        buf_span(&bytes), &err) < 0)
        run_stop(run, CODE_ERROR, err.message);
}

static void make_token(cordon_run *run)
{
    buf_truncate(&run->token, 0);
    if (run->pause_token != PAUSE_GIVES_HANDLE) {
        make_self_contained_token(run);
        return;
    }
    struct handle handle = run->handle;
    handle.pause = run->ledger.pauses;
    struct error err;
    if (handle_encode(&run->token, store_handle_key(run->store), &handle, &err) < 0)
        run_stop(run, CODE_ERROR, err.message);
}

static void make_paused_result(cordon_run *run)
{
    /* A self-contained token stays as it is while its pause is the latest. */
    if (!run->token.len || run->handle.pause != run->ledger.pauses)
        make_token(run);

    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++) {
        cordon_call *call = ledger_call(&run->ledger, index);
        if (call->state == CALL_INTERRUPTED)
            buf_add(&run->interruptions, &call, sizeof(cordon_call *));
    }
    if (run->interruptions.failed || run->token.failed)
        run_out_of_memory(run);
    if (run->phase != RUN_ENDED)
        make_result(run, NULL);
}

static size_t waiting_bytes(const cordon_run *run)
{
    size_t bytes = 0;
    const cordon_call *call;
    TAILQ_FOREACH(call, &run->ledger.in_state[CALL_INTERRUPTED], link)
        bytes += call->request->text[TEXT_ARGUMENTS].len + call->interruption->text[TEXT_VALUE].len;
    return bytes;
}

void run_pause(cordon_run *run)
{
    /* Whoever shows them to a person has to hold them all, with or without a store. */
    if (waiting_bytes(run) > run->limits.max_continuation_bytes) {
        run_fail(run, CODE_PROTOCOL,
                 "The waiting calls exceed the %u byte size limit (maxContinuationBytes).",
                 run->limits.max_continuation_bytes);
        return;
    }
    struct error err;
    if (run->pause_token == PAUSE_GIVES_HANDLE && run_find_store(run, &err) < 0) {
        run_fail(run, CODE_ERROR, "The run has to pause, but %s.", err.message);
        return;
    }
    if (run_record(run, &(struct record){ RECORD_PAUSED, .moment = run_moment(run) }) &&
        run_save(run))
        make_paused_result(run);
}

void run_repeat(cordon_run *run)
{
    run->result.repeated = run->stored_parts > 0;
    run->closed = run->ledger.end;
    if (run->closed)
        make_result(run, run->ledger.end);
    else
        make_paused_result(run);
}

const struct cordon_result *cordon_run_result(const cordon_run *run)
{
    return run->phase == RUN_ENDED ? &run->result : NULL;
}
