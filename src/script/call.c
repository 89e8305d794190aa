/* A call's outcomes, whether the application or the library gives them, and its description. */
#include "base/json.h"
#include "base/nearest.h"
#include "base/text.h"
#include "base/value_tags.h"
#include "script/api.h"
#include "script/run.h"
#include "script/value_check.h"
#include "worker/wire.h"

#include <errno.h>

enum {
    MAX_CODE_BYTES = 256,
    MAX_LISTED_BYTES = 2000
};

static void finish(cordon_call *call, struct record outcome)
{
    outcome.call = call->index;
    call->finished_at_us = run_clock_us(call->run);
    run_record(call->run, &outcome);
}

void call_fulfil(cordon_call *call, struct span value)
{
    finish(call, (struct record){ RECORD_FULFILLED, .text = { value } });
}

void call_reject(cordon_call *call, bool denied, struct cordon_failure failure)
{
    struct span given[] = {
        [TEXT_CODE] = utf8_cut(span_of(failure.public_code), MAX_CODE_BYTES),
        [TEXT_MESSAGE] = utf8_cut(span_of(failure.public_message), WIRE_MAX_ERROR_TEXT_BYTES),
        [TEXT_CAUSE] = utf8_cut(span_of(failure.cause), WIRE_MAX_ERROR_TEXT_BYTES),
        [TEXT_ERROR_NAME] = utf8_cut(span_of(failure.public_name), MAX_CODE_BYTES),
    };
    struct buf clean[ARRAY_LEN(given)] = { 0 };
    struct record outcome = { RECORD_REJECTED, .kind = denied };
    for (size_t i = 0; i < ARRAY_LEN(given); i++) {
        text_add_clean(&clean[i], given[i]);
        outcome.text[i] = buf_span(&clean[i]);
        if (clean[i].failed)
            run_out_of_memory(call->run);
    }
    finish(call, outcome);
    for (size_t i = 0; i < ARRAY_LEN(clean); i++)
        buf_free(&clean[i]);
}

void call_ask(cordon_call *call, enum cordon_interruption_kind kind, struct span payload)
{
    run_record(call->run, &(struct record){ RECORD_INTERRUPTED, (uint8_t)kind, call->index,
                                            .text = { payload } });
}

void call_ask_outcome(cordon_call *call, const char *cause)
{
    auto_buf struct buf payload = { 0 };
    buf_add_str(&payload, "{\"message\":\"This call was started, and may or may not have had its "
                          "effect.\",\"cause\":");
    json_add_string(&payload, utf8_cut(span_of(cause), WIRE_MAX_ERROR_TEXT_BYTES));
    buf_add_char(&payload, '}');
    if (payload.failed)
        run_out_of_memory(call->run);
    call_ask(call, CORDON_INTERRUPTION_UNKNOWN_OUTCOME, buf_span(&payload));
}

static const char *name_of(const cordon_call *call)
{
    return call->request->text[TEXT_NAME].data;
}

static void check_arguments(cordon_call *call)
{
    const struct function *function = call->function;
    struct span arguments = call->request->text[TEXT_ARGUMENTS];
    struct cordon_error why = { "The arguments are not valid." };
    if (!function->check ||
        function->check(arguments.data, arguments.len, function->data, &why) == 0)
        return;
    why.message[sizeof(why.message) - 1] = '\0';
    call_reject(call, false,
                (struct cordon_failure){ NULL, why.message, CODE_HOST_FUNCTION, "TypeError" });
}

void call_screen(cordon_call *call)
{
    auto_buf struct buf message = { 0 };
    if (!call->function) {
        const struct functions *all = &call->run->functions;
        struct nearest nearest = { span_of(name_of(call)) };
        for (size_t i = 0; i < all->count; i++)
            if (all->items[i].granted && !wire_is_bare_group(all->items[i].name))
                nearest_offer(&nearest, all->items[i].name, all->items[i].name);
        const char *separator = nearest.best.len ? " There are: " : ". There are: ";
        buf_printf(&message, "Unknown host function: %s", name_of(call));
        if (nearest.best.len)
            buf_printf(&message, ". Did you mean %.*s?", SPAN_ARGS(nearest.best));
        for (size_t i = 0; i < all->count && message.len < MAX_LISTED_BYTES; i++) {
            if (all->items[i].granted) {
                buf_printf(&message, "%s%.*s", separator, SPAN_ARGS(all->items[i].name));
                separator = ", ";
            }
        }
    } else if (!call->request->text[TEXT_ARGUMENTS].len) {
        buf_printf(&message,
                   "The arguments of %s exceed the %u byte size limit "
                   "(maxHostFunctionArgumentsBytes).",
                   name_of(call), call->run->limits.max_host_function_arguments_bytes);
    } else {
        check_arguments(call);
        return;
    }
    if (message.failed)
        run_out_of_memory(call->run);
    call_reject(call, false, (struct cordon_failure){ NULL, message.data, CODE_HOST_FUNCTION });
}

static bool awaits_answer(const cordon_call *call)
{
    return call->run->phase != RUN_ENDED && call->state == CALL_RUNNING && call->handed_out;
}

/* The outcome is durable before the script sees it. */
static int answered(cordon_call *call, int rc)
{
    call->handed_out = false;
    run_save(call->run);
    call->run->changed(call->run);
    return rc;
}

static int reject_answer(cordon_call *call, int rc, const char *code, const char *message,
                         const char *cause)
{
    call_reject(call, false, (struct cordon_failure){ cause, message, code });
    return answered(call, rc);
}

static int reject_as_too_large(cordon_call *call)
{
    struct error err;
    error_format(
        &err, 0,
        "The output of %.200s exceeds the %u byte size limit (maxHostFunctionOutputBytes).",
        name_of(call), call->run->limits.max_host_function_output_bytes);
    return reject_answer(call, -EMSGSIZE, CODE_SERIALIZATION, err.message, NULL);
}

/* Returns 0 if the value will do. Otherwise it has answered the call. */
static int check_answer(cordon_call *call, struct span json)
{
    if (json.len > call->run->limits.max_host_function_output_bytes)
        return reject_as_too_large(call);
    struct error cause, message;
    int rc = value_check(json, call->run->limits.max_value_depth, &cause);
    if (rc == 0)
        return 0;
    if (rc == -ENOMEM)
        run_out_of_memory(call->run);
    error_format(&message, 0, "The output of %.200s is not valid JSON.", name_of(call));
    return reject_answer(call, rc, CODE_SERIALIZATION, message.message, cause.message);
}

static int check_module_text(cordon_call *call, struct span text)
{
    struct error err;
    if (call->request->kind == CALL_LOAD) {
        const char *code = run_check_source(call->run, span_of(call->specifier), text, &err);
        if (code)
            return reject_answer(call, strcmp(code, CODE_USER_SOURCE) ? -EMSGSIZE : -EBADMSG, code,
                                 err.message, NULL);
    } else if (text.len == 0 || text.len > WIRE_MAX_NAME_BYTES || memchr(text.data, 0, text.len)) {
        return reject_answer(call, -EBADMSG, CODE_SERIALIZATION,
                             "A module's name must have 1 to 1024 bytes, and no NUL.", NULL);
    }
    return 0;
}

static int check_module_answer(cordon_call *call, struct span json)
{
    auto_buf struct buf scratch = { 0 };
    struct span text;
    if (json_read_string(&(struct reader){ json }, &scratch, &text))
        return check_module_text(call, text);
    if (scratch.failed)
        run_out_of_memory(call->run);
    return reject_answer(call, -EBADMSG, CODE_SERIALIZATION, "A module loader must give a string.",
                         NULL);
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
    int rc = check_answer(call, value);
    if (rc == 0 && call->request->kind >= CALL_RESOLVE)
        rc = check_module_answer(call, value);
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
    int rc = call->request->kind >= CALL_RESOLVE ? check_module_text(call, string) : 0;
    if (rc < 0)
        return rc;
    if (string.len > call->run->limits.max_host_function_output_bytes)
        return reject_as_too_large(call);
    if (utf8_valid_len(string) != string.len)
        return reject_answer(call, -EBADMSG, CODE_SERIALIZATION,
                             "A host function's text is not UTF-8.", NULL);

    auto_buf struct buf json = { 0 };
    json_add_string(&json, string);
    if (!json.failed)
        return cordon_call_return(call, json.data, json.len);
    run_out_of_memory(call->run);
    return answered(call, -ENOMEM);
}

int cordon_call_fail(cordon_call *call, const struct cordon_failure *failure)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    bool is_loader = call->request->kind >= CALL_RESOLVE;
    const char *code = is_loader ? CODE_HOST_BRIDGE : CODE_HOST_FUNCTION;
    const char *message = is_loader ? "Host bridge request failed." : "Host function failed.";
    if (!failure || !is_unset(failure->reserved))
        return reject_answer(call, failure ? -EINVAL : 0, code, message, NULL);
    if (failure->public_code && failure->public_code[0])
        code = failure->public_code;
    call_reject(call, false,
                (struct cordon_failure){ failure->cause ?: failure->public_message,
                                         failure->public_message ?: message, code,
                                         failure->public_name });
    return answered(call, 0);
}

int cordon_call_interrupt(cordon_call *call, const char *payload, size_t len)
{
    if (!awaits_answer(call))
        return -ECANCELED;
    if (call->request->kind != CALL_ASYNC)
        return reject_answer(call, -EINVAL, CODE_PROTOCOL,
                             "Synchronous host functions cannot interrupt a run.", NULL);
    int rc = check_answer(call, value_given(payload, len));
    if (rc < 0)
        return rc;
    call_ask(call, CORDON_INTERRUPTION_HOST, value_given(payload, len));
    return answered(call, 0);
}

int cordon_call_lost(cordon_call *call, const char *cause)
{
    if (!awaits_answer(call) || call->request->kind >= CALL_RESOLVE)
        return cordon_call_fail(call, &(struct cordon_failure){ .cause = cause });
    call_ask_outcome(call, cause);
    return answered(call, 0);
}

static enum cordon_call_status status_of(const cordon_call *call)
{
    if (call->outcome && call->outcome->type == RECORD_FULFILLED)
        return CORDON_CALL_FULFILLED;
    if (call->outcome)
        return call->outcome->kind ? CORDON_CALL_DENIED : CORDON_CALL_REJECTED;
    if (call->run->closed || (call->run->phase == RUN_ENDED && call->handed_out))
        return CORDON_CALL_CANCELLED;
    return call->state == CALL_INTERRUPTED ? CORDON_CALL_INTERRUPTED : CORDON_CALL_PENDING;
}

const struct cordon_call_info *cordon_call_info(cordon_call *call)
{
    struct span arguments = call->request->text[TEXT_ARGUMENTS];
    struct cordon_call_info *info = &call->info;
    *info = (struct cordon_call_info){
        .run = call->run,
        .kind = call->request->kind,
        .status = status_of(call),
        .index = call->index,
        .name = name_of(call),
        .arguments = text_or_null(arguments),
        .arguments_len = arguments.len,
        .specifier = call->specifier,
        .importer = call->importer,
        .idempotency_key = call->key,
        .function_data = call->function ? call->function->data : NULL,
        .flags = call->function ? call->function->flags : 0,
        .max_output_bytes = call->run->limits.max_host_function_output_bytes,
        .started = call->started,
        .replayed = call->replayed,
        .resolution = call->resolution,
        .deadline_us = call->run->deadline_us,
        .line = call->line,
    };
    if (call->interruption) {
        info->interruption_id = call->interruption_id;
        info->interruption_kind = call->interruption->kind;
        info->payload = call->interruption->text[TEXT_VALUE].data;
    }
    if (call->outcome && call->outcome->type == RECORD_REJECTED) {
        const struct span *text = call->outcome->text;
        info->error_code = text[TEXT_CODE].data;
        info->error_message = text[TEXT_MESSAGE].data;
        info->error_cause = text_or_null(text[TEXT_CAUSE]);
    }
    return info;
}
