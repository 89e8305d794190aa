/* A host call: recording what becomes of it, checking a new one, and cordon_call_info(). */
#include "base/json.h"
#include "base/nearest.h"
#include "base/text.h"
#include "protocol/worker.h"
#include "script/run.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_CODE_BYTES = 256,
    MAX_LISTED_BYTES = 2000
};

bool call_is_idempotent(const cordon_call *call)
{
    return call->function && call->function->flags & CORDON_IDEMPOTENT;
}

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
    run_stop_clock(call->run);
}

static const char *name_of(const cordon_call *call)
{
    return call->request->text[TEXT_NAME].data;
}

void call_warn(const cordon_call *call, const char *format, ...)
{
    char rest[256];
    va_list args;
    va_start(args, format);
    vsnprintf(rest, sizeof(rest), format, args);
    va_end(args);

    auto_buf struct buf text = { 0 };
    buf_printf(&text, "Call %u, to %s, %s", call->index, name_of(call), rest);
    run_warn(call->run, buf_span(&text));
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
        .idempotency_key = call_idempotency_key(call),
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
