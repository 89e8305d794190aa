#include "worker/failure.h"

#include "base/text.h"
#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/compile.h"
#include "worker/hints.h"
#include "worker/inspect.h"
#include "worker/values.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_FRAMES = 32,
    ORIGIN_SERIALIZATION = 0
};

/* V8's, which error classes call in their constructors. */
static JSValue capture_stack_trace(JSContext *context, JSValueConst self, int argc,
                                   JSValueConst *argv)
{
    if (!JS_IsObject(argv[0]))
        return JS_ThrowTypeError(context, "captureStackTrace needs an object");
    auto_value JSValue here = JS_CallConstructor(context, intrinsics[ERROR], 0, NULL);
    JSValue stack = JS_IsException(here) ? here : JS_GetPropertyStr(context, here, "stack");
    if (JS_IsException(stack) ||
        JS_DefinePropertyValueStr(context, argv[0], "stack", stack,
                                  JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE) < 0)
        return JS_EXCEPTION;
    return JS_UNDEFINED;
}

void failure_install(void)
{
    define_hidden(intrinsics[ERROR], "captureStackTrace",
                  JS_NewCFunction(ctx, capture_stack_trace, "captureStackTrace", 2));
}

void failure_mark_call(JSValueConst error, uint32_t call_index)
{
    JS_FreeValue(ctx, intrinsic_call(WEAK_MAP_SET, intrinsics[ERROR_ORIGINS], 2,
                                     (JSValue[]){ error, JS_NewUint32(ctx, call_index) }));
}

bool failure_is_from_call(JSValueConst error)
{
    return JS_IsNumber(intrinsic_call(WEAK_MAP_GET, intrinsics[ERROR_ORIGINS], 1, &error));
}

JSValue failure_throw_serialization(const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    JS_ThrowTypeError(ctx, "%s", "");
    exception_set_message(span_of(message));
    JSValue error = JS_GetException(ctx);
    define_plain(error, "code", JS_NewString(ctx, "RUN_SERIALIZATION_ERROR"));
    failure_mark_call(error, ORIGIN_SERIALIZATION);
    return JS_Throw(ctx, error);
}

/* Takes ":123" off the end. */
static bool take_last_number(struct span *text, uint32_t *number)
{
    size_t start = text->len;
    while (start && text->data[start - 1] >= '0' && text->data[start - 1] <= '9')
        start--;
    if (start == text->len || start == 0 || text->data[start - 1] != ':')
        return false;
    *number = (uint32_t)strtoul(text->data + start, NULL, 10);
    text->len = start - 1;
    return true;
}

struct stack_frame {
    struct span start; /* Up to the end of its file's name. */
    struct position at;
    bool is_named;
};

/* Takes lines off a stack, up to one that is in the user's own files. */
static bool next_frame(struct span *stack, struct stack_frame *out)
{
    for (struct span line; stack->len;) {
        span_cut(stack, '\n', &line);
        if (!span_starts(line, "    at "))
            continue;
        out->is_named = line.data[line.len - 1] == ')';
        line.len -= out->is_named;
        if (take_last_number(&line, &out->at.column) && take_last_number(&line, &out->at.line) &&
            compile_locate(line, &out->at)) {
            out->start = line;
            return true;
        }
    }
    return false;
}

void failure_add_frames(struct buf *out, JSValueConst error)
{
    auto_buf struct buf stack = { 0 };
    property_add_text(&stack, error, "stack");
    struct span rest = buf_span(&stack);
    struct stack_frame frame;
    for (unsigned count = 0; count < MAX_FRAMES && next_frame(&rest, &frame); count++)
        buf_printf(out, "\n%.*s:%u:%u%s", SPAN_ARGS(frame.start), frame.at.line, frame.at.column,
                   frame.is_named ? ")" : "");
}

uint32_t failure_line(JSValueConst error)
{
    auto_buf struct buf stack = { 0 };
    property_add_text(&stack, error, "stack");
    struct span rest = buf_span(&stack);
    struct stack_frame frame;
    return next_frame(&rest, &frame) ? frame.at.line : 0;
}

struct site failure_site(void)
{
    auto_value JSValue here = JS_CallConstructor(ctx, intrinsics[ERROR], 0, NULL);
    auto_buf struct buf stack = { 0 };
    if (JS_IsException(here))
        discard_exception();
    else
        property_add_text(&stack, here, "stack");
    struct span rest = buf_span(&stack), innermost;
    struct stack_frame frame;
    span_cut(&rest, '\n', &innermost);
    return next_frame(&innermost, &frame) ? compile_site(frame.start, frame.at)
                                          : (struct site){ span_of(""), span_of("") };
}

/* Details that cannot cross are left out: the error itself matters more. */
static void add_details(struct buf *out, JSValueConst error)
{
    auto_value JSValue details = JS_GetPropertyStr(ctx, error, "details");
    struct encode_options options = { "details", WIRE_MAX_ERROR_TEXT_BYTES, script_limits.depth };
    if (JS_IsException(details) || JS_IsUndefined(details) ||
        value_encode(out, details, options) != ENCODE_DONE)
        buf_truncate(out, 0);
}

static _Noreturn void report(enum throw_reason reason, uint32_t call_index, JSValueConst thrown)
{
    struct buf name = { 0 }, message = { 0 }, frames = { 0 }, details = { 0 };
    if (JS_IsObject(thrown) && property_add_text(&message, thrown, "message")) {
        hints_complete(&message);
        property_add_text(&name, thrown, "name");
        failure_add_frames(&frames, thrown);
        auto_buf struct buf cause = { 0 };
        if (property_add_text(&cause, thrown, "cause")) {
            buf_add_str(&frames, "\nCaused by: ");
            text_add_visible(&frames, utf8_cut(buf_span(&cause), WIRE_MAX_NAME_BYTES), false);
        }
        add_details(&details, thrown);
    } else {
        inspect(&message, thrown, WIRE_MAX_ERROR_TEXT_BYTES);
    }

    struct buf *out = channel_begin(MSG_THROW);
    buf_add_u8(out, (uint8_t)reason);
    buf_add_u32(out, call_index);
    buf_add_field(out, utf8_cut(buf_span(&name), WIRE_MAX_NAME_BYTES));
    buf_add_field(out, utf8_cut(buf_span(&message), WIRE_MAX_ERROR_TEXT_BYTES));
    buf_add_field(out, utf8_cut(buf_span(&frames), WIRE_MAX_ERROR_TEXT_BYTES));
    buf_add_field(out, buf_span(&details));
    channel_end();
    channel_exit();
}

void failure_report_as(enum throw_reason reason, JSValueConst thrown)
{
    report(reason, 0, thrown);
}

void failure_report(JSValueConst thrown)
{
    JSValue origin = intrinsic_call(WEAK_MAP_GET, intrinsics[ERROR_ORIGINS], 1, &thrown);
    uint32_t call_index = 0;
    if (!JS_IsNumber(origin))
        report(THROW_SCRIPT, 0, thrown);
    JS_ToUint32(ctx, &call_index, origin);
    report(call_index == ORIGIN_SERIALIZATION ? THROW_SERIALIZATION : THROW_CALL, call_index,
           thrown);
}
