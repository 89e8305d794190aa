#include "worker/turn.h"

#include "worker/channel.h"

#include <stdarg.h>
#include <stdio.h>

struct turn turn;
bool body_has_returned;

static JSValue console_warn;

void turn_install(void)
{
    console_warn = engine_evaluate("console.warn");
}

static void set_leftover(bool is_leftover)
{
    turn.is_leftover = is_leftover;
    channel_mute_logs(is_leftover);
}

void turn_begin(void)
{
    turn_begin_early(0, 0, false);
}

void turn_begin_early(uint64_t due_us, uint32_t chain_length, bool is_leftover)
{
    turn = (struct turn){ .due_us = due_us, .chain_length = chain_length };
    set_leftover(is_leftover);
}

void turn_continue_tick(uint32_t interval, bool is_leftover)
{
    if (!body_has_returned)
        return;
    turn.interval = interval;
    set_leftover(is_leftover);
}

void turn_keep_delay(void)
{
    if (!turn.due_us)
        return;
    buf_add_u64(channel_begin(MSG_DELAY), turn.due_us);
    channel_end();
}

void turn_warn(JSValueConst detail, const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    auto_value JSValue specifier = JS_NewString(ctx, "%s");
    auto_value JSValue text = JS_NewString(ctx, message);
    JSValue parts[] = { specifier, text, detail };
    channel_mute_logs(false);
    auto_value JSValue result =
        JS_Call(ctx, console_warn, JS_UNDEFINED, JS_IsUndefined(detail) ? 2 : 3, parts);
    channel_mute_logs(turn.is_leftover);
    if (JS_IsException(result))
        discard_exception();
}
