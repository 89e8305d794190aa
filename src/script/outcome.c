/* The ways in which an attempt ends, and what each leaves in the store. */
#include "base/text.h"
#include "base/time.h"
#include "script/run.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

const char *cordon_run_handle(cordon_run *run)
{
    struct error err;
    if (run->stored_parts && !run->handle_text.len &&
        handle_encode(&run->handle_text, store_handle_key(run->store), &run->handle, &err) < 0)
        buf_free(&run->handle_text);
    return run->handle_text.data;
}

/* Makes the result. `last` is a COMPLETED or FAILED record, or NULL for a pause. */
static void conclude(cordon_run *run, const struct record *last)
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
    result->logs = buf_items(&run->logs, struct cordon_log);
    result->log_count = buf_count(&run->logs, struct cordon_log);
    result->calls = buf_items(&run->ledger.calls, cordon_call *);
    result->call_count = ledger_call_count(&run->ledger);
    result->already_resolved = buf_items(&run->already_resolved, cordon_call *);
    result->already_resolved_count = buf_count(&run->already_resolved, cordon_call *);

    run->phase = RUN_ENDED;
    runs_release(&run->claim);
}

void run_out_of_memory(cordon_run *run)
{
    if (run->phase != RUN_ENDED)
        conclude(run, &(struct record){ RECORD_FAILED,
                                        .text = { span_of(CODE_ERROR),
                                                  span_of("The host ran out of memory.") } });
}

static void end_attempt(cordon_run *run, const struct record *failure)
{
    if (run->phase == RUN_ENDED)
        return;
    if ((run->failure = record_copy(failure)))
        conclude(run, run->failure);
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

static const char *stored_state(const struct ledger *ledger)
{
    if (ledger->end)
        return ledger->end->type == RECORD_COMPLETED ? "completed" : "failed";
    return ledger_is_paused(ledger) ? "paused" : "running";
}

static int save(cordon_run *run, struct error *err)
{
    const struct ledger *ledger = &run->ledger;
    struct span id = { (const char *)ledger->spec.id, RUN_ID_BYTES };
    auto_buf struct buf part = { 0 };
    if (run->stored_parts == 0)
        buf_add_span(&part, buf_span(&ledger->spec.encoded));
    ledger_encode(&part, ledger, run->stored_records);
    if (part.failed)
        return fail(err, -ENOMEM, "out of memory");

    uint64_t now_ms = wall_ms();
    struct run_row row = {
        id,     ledger->spec.file_name,           span_of(stored_state(ledger)), ledger->pauses,
        now_ms, time_add(now_ms, run->max_age_ms)
    };
    int rc = run->claim < 0 ? runs_claim(run->store, id, &run->claim, err) : 0;
    if (rc == 0)
        rc = runs_append(run->store, &row, run->stored_parts, buf_span(&part), err);
    if (rc < 0)
        return rc;
    run->stored_parts++;
    run->stored_records = ledger_record_count(ledger);
    return 0;
}

bool run_save(cordon_run *run)
{
    struct error err;
    if (run->phase != RUN_ENDED && run->store && save(run, &err) < 0) {
        error_format(&err, 0, "The run could not be recorded, so it was stopped: %s", err.message);
        run_stop(run, CODE_ERROR, err.message);
    }
    return run->phase != RUN_ENDED;
}

/* A run that never started a call or paused has had no effect, and leaves nothing in a store. */
static void close_ledger(cordon_run *run, const struct record *last)
{
    if (!run_record(run, last) || (run->stored_parts && !run_save(run)))
        return;
    run->closed = true;
    conclude(run, run->ledger.end);
}

void run_complete(cordon_run *run, struct span value)
{
    close_ledger(run, &(struct record){ RECORD_COMPLETED, .text = { value } });
}

void run_fail_with(cordon_run *run, const struct record *failure)
{
    if (run->live)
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

static void seal_token(cordon_run *run)
{
    auto_buf struct buf bytes = { 0 };
    buf_add_span(&bytes, buf_span(&run->ledger.spec.encoded));
    ledger_encode(&bytes, &run->ledger, 0);
    struct error err;
    if (bytes.failed)
        run_out_of_memory(run);
    else if (token_sealed_len(bytes.len) > run->limits.max_continuation_bytes)
        run_fail(run, CODE_PROTOCOL,
                 "The continuation exceeds the %u byte size limit (maxContinuationBytes).",
                 run->limits.max_continuation_bytes);
    else if (token_seal(&run->token, buf_items(&run->secrets, struct span)[0],
                        time_add(wall_ms(), run->max_age_ms), buf_span(&bytes), &err) < 0)
        run_stop(run, CODE_ERROR, err.message);
}

/* The token may be there already. */
static void conclude_paused(cordon_run *run)
{
    struct handle handle = run->handle;
    handle.pause = run->ledger.pauses;
    struct error err;
    if (run->store && handle_encode(&run->token, store_handle_key(run->store), &handle, &err) < 0)
        run_stop(run, CODE_ERROR, err.message);
    else if (!run->token.len && !run->token.failed)
        seal_token(run);

    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++) {
        cordon_call *call = ledger_call(&run->ledger, index);
        if (call->state == CALL_INTERRUPTED)
            buf_add(&run->interruptions, &call, sizeof(cordon_call *));
    }
    if (run->interruptions.failed || run->token.failed)
        run_out_of_memory(run);
    if (run->phase != RUN_ENDED)
        conclude(run, NULL);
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
    if (!run->store && !run->secrets.len) {
        const cordon_call *call = TAILQ_FIRST(&run->ledger.in_state[CALL_INTERRUPTED]);
        run_fail(run, CODE_ERROR, "%s has to pause the run, which needs a store or a secret.",
                 call->request->text[TEXT_NAME].data);
        return;
    }
    if (run_record(run, &(struct record){ RECORD_PAUSED, .moment = run_moment(run) }) &&
        run_save(run))
        conclude_paused(run);
}

void run_repeat(cordon_run *run, struct span token)
{
    run->result.repeated = run->store;
    run->closed = run->ledger.end;
    if (run->closed) {
        conclude(run, run->ledger.end);
        return;
    }
    buf_add_span(&run->token, token);
    conclude_paused(run);
}

const struct cordon_result *cordon_run_result(const cordon_run *run)
{
    return run->phase == RUN_ENDED ? &run->result : NULL;
}
