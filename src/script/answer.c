/*
 * The application's answers to a call. Every kind of tool, in every front end, ends its calls here,
 * and end_call() holds the one rule for what the script may then see.
 */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "base/value_tags.h"
#include "protocol/worker.h"
#include "script/api.h"
#include "script/run.h"

#include <errno.h>

enum ending {
    ENDING_SAID_FAILED,
    ENDING_NEVER_STARTED,
    ENDING_UNKNOWN
};

/* The waits before an idempotent call's second and third try. After those, a person is asked. */
static const uint64_t retry_waits_us[] = { 100000, 400000 };

static bool awaits_answer(const cordon_call *call)
{
    return call->run->phase != RUN_ENDED && call->state == CALL_RUNNING && call->handed_out;
}

static bool is_for_loader(const cordon_call *call)
{
    return call->request->kind >= CALL_RESOLVE;
}

/* The outcome is durable before the script sees it. */
static int answered(cordon_call *call, int rc)
{
    call->handed_out = false;
    run_lock_release(&call->hold_fd);
    run_save(call->run);
    call->run->changed(call->run);
    return rc;
}

/* A try that ran into the run's timeout would fail the run for good, where a pause keeps it. */
static bool schedule_retry(cordon_call *call)
{
    if (!call_is_idempotent(call) || call->unknown_tries >= ARRAY_LEN(retry_waits_us))
        return false;
    uint64_t now_us = monotonic_us();
    uint64_t retry_us = now_us + retry_waits_us[call->unknown_tries];
    uint64_t last_try_us = now_us - call->handed_out_us;
    if (retry_us + 2 * last_try_us >= call->run->deadline_us)
        return false;

    call->unknown_tries++;
    call->retry_us = retry_us;
    call->run->next_retry_us = MIN(call->run->next_retry_us, retry_us);
    return true;
}

/*
 * A script that catches a failure may make the call again, under a new key. So a call has failed
 * only if its tool said so, or if it never started, and no earlier try is in doubt. Any other
 * ending is an unknown outcome, which the script never sees: an idempotent call is tried again, and
 * otherwise the run pauses. Loading a module has no effect to repeat, so that can simply fail.
 */
static int end_call(cordon_call *call, enum ending ending, struct cordon_failure failure, int rc)
{
    bool has_failed = ending != ENDING_UNKNOWN && call->unknown_tries == 0;
    if (has_failed || is_for_loader(call))
        call_reject(call, false, failure);
    else if (ending == ENDING_SAID_FAILED || !schedule_retry(call))
        call_ask_outcome(call, failure.cause ?: failure.public_message);
    return answered(call, rc);
}

void call_recover(cordon_call *call)
{
    if (call_is_idempotent(call)) {
        call->unknown_tries = 1;
        ledger_requeue(&call->run->ledger, call);
    } else {
        call_ask_outcome(call, "Its host stopped before it could record how the call ended.");
    }
}

/* An answer that is of no use. `ending` says what is known of the call all the same. */
static int refuse_answer(cordon_call *call, enum ending ending, const struct error *why, int rc)
{
    if (rc == -ENOMEM)
        run_out_of_memory(call->run);
    struct cordon_failure failure = { .public_message = why->message,
                                      .public_code = CODE_SERIALIZATION };
    return end_call(call, ending, failure, rc);
}

static int check_size(const cordon_call *call, size_t len, struct error *err)
{
    uint32_t max_bytes = call->run->limits.max_host_function_output_bytes;
    if (len <= max_bytes)
        return 0;
    return fail(err, -EMSGSIZE,
                "The output of %.200s exceeds the %u byte size limit (maxHostFunctionOutputBytes).",
                call->request->text[TEXT_NAME].data, max_bytes);
}

static int check_value(const cordon_call *call, struct span json, struct error *err)
{
    int rc = check_size(call, json.len, err);
    if (rc < 0)
        return rc;
    rc = value_check(json, call->run->limits.max_value_depth, err);
    if (rc < 0)
        return fail(err, rc, "The output of %.200s is not valid JSON: %s",
                    call->request->text[TEXT_NAME].data, err->message);
    return 0;
}

/* This and the next return 0 if the loader's answer will do. Otherwise they have ended the call. */
static int check_module_text(cordon_call *call, struct span text)
{
    struct error err;
    if (call->request->kind == CALL_RESOLVE) {
        if (text.len && text.len <= WIRE_MAX_NAME_BYTES && !memchr(text.data, 0, text.len))
            return 0;
        int rc = fail(&err, -EBADMSG, "A module's name must have 1 to 1024 bytes, and no NUL.");
        return refuse_answer(call, ENDING_UNKNOWN, &err, rc);
    }
    const char *code = run_check_source(call->run, span_of(call->specifier), text, &err);
    if (!code)
        return 0;
    struct cordon_failure failure = { .public_message = err.message, .public_code = code };
    return end_call(call, ENDING_UNKNOWN, failure,
                    strcmp(code, CODE_USER_SOURCE) == 0 ? -EBADMSG : -EMSGSIZE);
}

static int check_module_answer(cordon_call *call, struct span json)
{
    auto_buf struct buf scratch = { 0 };
    struct span text;
    if (json_read_string(&(struct reader){ json }, &scratch, &text))
        return check_module_text(call, text);
    struct error err;
    int rc = fail(&err, scratch.failed ? -ENOMEM : -EBADMSG, "A module loader must give a string.");
    return refuse_answer(call, ENDING_UNKNOWN, &err, rc);
}

static struct span text_given(const char *text, size_t len)
{
    return len == CORDON_NUL_TERMINATED || !text ? span_of(text) : (struct span){ text, len };
}

static struct span value_given(const char *json, size_t len)
{
    return json ? text_given(json, len) : span_of(VALUE_UNDEFINED);
}

int cordon_call_return(cordon_call *call, const char *json, size_t len)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    struct span value = value_given(json, len);
    struct error err;
    int rc = check_value(call, value, &err);
    if (rc < 0)
        return refuse_answer(call, ENDING_UNKNOWN, &err, rc);
    rc = is_for_loader(call) ? check_module_answer(call, value) : 0;
    if (rc < 0)
        return rc;

    call_fulfil(call, value);
    return answered(call, 0);
}

int cordon_call_return_string(cordon_call *call, const char *text, size_t len)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    struct span string = text_given(text, len);
    int rc = is_for_loader(call) ? check_module_text(call, string) : 0;
    if (rc < 0)
        return rc;
    struct error err;
    rc = check_size(call, string.len, &err);
    if (rc == 0 && utf8_valid_len(string) != string.len)
        rc = fail(&err, -EBADMSG, "A host function's text is not UTF-8.");
    if (rc < 0)
        return refuse_answer(call, ENDING_UNKNOWN, &err, rc);

    auto_buf struct buf json = { 0 };
    json_add_string(&json, string);
    if (!json.failed)
        return cordon_call_return(call, json.data, json.len);
    run_out_of_memory(call->run);
    return answered(call, -ENOMEM);
}

static struct cordon_failure with_defaults(const cordon_call *call, struct cordon_failure failure)
{
    bool is_loader = is_for_loader(call);
    if (!failure.cause)
        failure.cause = failure.public_message;
    if (!failure.public_message)
        failure.public_message =
            is_loader ? "Host bridge request failed." : "Host function failed.";
    if (!failure.public_code || !failure.public_code[0])
        failure.public_code = is_loader ? CODE_HOST_BRIDGE : CODE_HOST_FUNCTION;
    return failure;
}

int cordon_call_fail(cordon_call *call, const struct cordon_failure *failure)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    bool is_valid = !failure || is_unset(failure->reserved);
    struct cordon_failure given = failure && is_valid ? *failure : (struct cordon_failure){ 0 };
    enum ending ending = given.never_started ? ENDING_NEVER_STARTED : ENDING_SAID_FAILED;
    return end_call(call, ending, with_defaults(call, given), is_valid ? 0 : -EINVAL);
}

int cordon_call_lost(cordon_call *call, const char *cause)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    struct cordon_failure failure = with_defaults(call, (struct cordon_failure){ .cause = cause });
    return end_call(call, ENDING_UNKNOWN, failure, 0);
}

/* A function asks its question before it has any effect. */
int cordon_call_interrupt(cordon_call *call, const char *payload, size_t len)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    if (call->request->kind != CALL_ASYNC) {
        struct cordon_failure failure = {
            .public_message = "Synchronous host functions cannot interrupt a run.",
            .public_code = CODE_PROTOCOL,
        };
        return end_call(call, ENDING_NEVER_STARTED, failure, -EINVAL);
    }
    struct span value = value_given(payload, len);
    struct error err;
    int rc = check_value(call, value, &err);
    if (rc < 0)
        return refuse_answer(call, ENDING_NEVER_STARTED, &err, rc);

    call_ask(call, CORDON_INTERRUPTION_HOST, value);
    return answered(call, 0);
}

int cordon_call_hold(cordon_call *call, struct cordon_error *error)
{
    const cordon_run *run = call->run;
    struct error err;
    if (!awaits_answer(call))
        return api_return(fail(&err, -ECANCELED, "the call waits for no answer"), &err, error);
    if (!run->stored_parts)
        return api_return(fail(&err, -ENOENT, "the run is not stored"), &err, error);
    if (call->hold_fd < 0)
        call->hold_fd = run_lock_hold(run->store, run_stored_id(run), &err);
    return api_return(call->hold_fd, &err, error);
}
