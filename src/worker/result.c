#include "worker/result.h"

#include "base/value_tags.h"
#include "worker/calls.h"
#include "worker/channel.h"
#include "worker/console.h"
#include "worker/failure.h"
#include "worker/shape.h"
#include "worker/turn.h"
#include "worker/values.h"

static JSValue mark_function;

/* The script did not ask for its value to be returned, so it does not fail for a bad one. */
static bool is_implicit;

static struct buf json;
static bool has_error;
static JSValue error;

static JSValue mark_implicit(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    is_implicit = true;
    return JS_DupValue(context, argv[0]);
}

void result_install(void)
{
    mark_function = JS_NewCFunction(ctx, mark_implicit, "", 1);
}

JSValue result_call_body(JSValueConst body)
{
    return JS_Call(ctx, body, JS_UNDEFINED, compile_has_added_return() ? 1 : 0, &mark_function);
}

bool result_is_implicit(void)
{
    return is_implicit;
}

void result_read(JSValueConst value)
{
    if (has_error)
        JS_FreeValue(ctx, error);
    buf_truncate(&json, 0);
    struct encode_options options = { "result", script_limits.result_bytes, script_limits.depth };
    enum encode_status status = value_encode(&json, value, options);
    if (status == ENCODE_UNSUPPORTED)
        failure_throw_serialization("The result is not serializable: %s", json.data);
    if (status == ENCODE_TOO_LARGE)
        failure_throw_serialization("The result exceeds the %zu byte size limit (maxResultBytes).",
                                    options.max_bytes);
    has_error = status != ENCODE_DONE;
    if (has_error)
        error = JS_GetException(ctx);
}

static void give_undefined_instead(void)
{
    auto_buf struct buf message = { 0 };
    property_add_text(&message, error, "message");
    turn_warn(JS_UNDEFINED, "The value of the script's last statement was left out. %.*s",
              SPAN_ARGS(buf_span(&message)));
    result_read(JS_UNDEFINED);
}

/* Which of its functions the author meant to run cannot be told, and a guess would have effects. */
static void warn_if_nothing_ran(void)
{
    if (has_old_ledger || calls_count() || console_has_printed() ||
        !span_is(buf_span(&json), VALUE_UNDEFINED))
        return;
    if (shape_declares_async_function(compile_main_source()))
        turn_warn(JS_UNDEFINED, "The script made no call, printed nothing and has no value. If it "
                                "only declares a function, end it with a call of that function.");
}

void result_send(void)
{
    /* Before the result's own faults: a call that sits in the result lacks only its `await`. */
    JSValue unawaited = calls_unawaited();
    if (!JS_IsUndefined(unawaited))
        failure_report_as(THROW_DETACHED, unawaited);
    if (has_error && is_implicit)
        give_undefined_instead();
    if (has_error)
        failure_report(error);
    warn_if_nothing_ran();

    buf_add_field(channel_begin(MSG_RETURN), buf_span(&json));
    channel_end();
    channel_exit();
}
