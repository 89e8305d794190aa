#include "worker/console.h"

#include "base/text.h"
#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/collection_iterator.h"
#include "worker/failure.h"
#include "worker/inspect.h"

#include <inttypes.h>
#include <math.h>

enum {
    MAX_GROUP_DEPTH = 32
};

static size_t room_bytes;
static bool has_printed;
static bool overflowed;
static unsigned group_depth;

/* By label: a count, and the time in ms when a timer started. */
static JSValue counts, timers;

static JSValue emit(int level, const struct buf *text)
{
    auto_buf struct buf line = { 0 };
    struct span rest = buf_span(text), part;
    for (bool has_more = true; has_more && line.len <= room_bytes;) {
        has_more = span_cut(&rest, '\n', &part);
        buf_printf(&line, "%*s", 2 * (int)MIN(group_depth, (unsigned)MAX_GROUP_DEPTH), "");
        buf_add(&line, part.data, part.len + has_more);
    }
    require_memory(!text->failed && !line.failed);
    if (overflowed)
        return JS_UNDEFINED;

    /* A line costs its text and its end. The last goes a little over, so the host sees the cut. */
    has_printed = true;
    struct buf *out = channel_begin(MSG_LOG);
    buf_add_u8(out, (uint8_t)level);
    buf_add_field(out, utf8_cut(buf_span(&line), room_bytes + 4));
    channel_end();
    overflowed = line.len >= room_bytes;
    room_bytes -= MIN(room_bytes, line.len + 1);

    /* At once, because the next thing that the script does may be to loop until it is killed. */
    channel_flush();
    return JS_UNDEFINED;
}

static JSValue write_after(const char *prefix, int level, int argc, JSValueConst *argv)
{
    auto_buf struct buf line = { 0 };
    buf_add_str(&line, prefix);
    if (!overflowed)
        console_add_values(&line, argc, argv, room_bytes);
    return emit(level, &line);
}

static JSValue write_values(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int level)
{
    return write_after("", level, argc, argv);
}

static JSValue write_dir(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue option =
        JS_IsObject(ARGUMENT(1)) ? JS_GetPropertyStr(context, argv[1], "depth") : JS_UNDEFINED;
    double depth = INFINITY;
    if (JS_IsUndefined(option) || overflowed)
        return JS_IsException(option) ? option : write_after("", LOG_LOG, 1, argv);
    if (JS_IsException(option) || (!JS_IsNull(option) && JS_ToFloat64(context, &depth, option) < 0))
        return JS_EXCEPTION;
    auto_buf struct buf line = { 0 };
    inspect_levels(&line, argv[0], room_bytes, depth + 1);
    return emit(LOG_LOG, &line);
}

/* As in Node, when its output is no terminal. */
static JSValue clear(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    return JS_UNDEFINED;
}

static JSValue write_table(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_buf struct buf table = { 0 };
    if (overflowed || !JS_IsObject(argv[0]))
        return write_after("", LOG_LOG, 1, argv);
    console_add_table(&table, argv[0], ARGUMENT(1), room_bytes);
    return emit(LOG_LOG, &table);
}

static JSValue write_trace(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue here = JS_CallConstructor(context, intrinsics[ERROR], 0, NULL);
    auto_buf struct buf line = { 0 };
    if (JS_IsException(here))
        return JS_EXCEPTION;
    buf_add_str(&line, argc ? "Trace: " : "Trace");
    console_add_values(&line, argc, argv, room_bytes);
    failure_add_frames(&line, here);
    return emit(LOG_ERROR, &line);
}

static JSValue check(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    if (JS_ToBool(context, ARGUMENT(0)))
        return JS_UNDEFINED;
    return write_after(argc > 1 ? "Assertion failed: " : "Assertion failed", LOG_WARN, argc - 1,
                       argv + 1);
}

static JSValue group(JSContext *context, JSValueConst self, int argc, JSValueConst *argv, int opens)
{
    if (opens && argc)
        write_after("", LOG_LOG, argc, argv);
    group_depth = opens ? group_depth + 1 : group_depth - !!group_depth;
    return JS_UNDEFINED;
}

enum labelled {
    COUNT,
    COUNT_RESET,
    TIME,
    TIME_LOG,
    TIME_END
};

static JSValue use_label(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                         int verb)
{
    auto_value JSValue name = JS_IsUndefined(ARGUMENT(0)) ? JS_NewString(context, "default")
                                                          : JS_ToString(context, argv[0]);
    if (JS_IsException(name))
        return JS_EXCEPTION;
    auto_text struct span label = text_of(name);
    JSValueConst table = verb <= COUNT_RESET ? counts : timers;
    JSValue stored = JS_GetPropertyStr(context, table, label.data);
    int64_t number = 0, now_ms = verb >= TIME ? (int64_t)(clock_read_us() / 1000) : 0;
    JS_ToInt64(context, &number, stored);
    if (verb == COUNT || verb == TIME)
        define_plain(table, label.data, JS_NewInt64(context, verb == COUNT ? number + 1 : now_ms));
    else if (verb != TIME_LOG)
        define_plain(table, label.data, JS_UNDEFINED);
    if (verb == COUNT_RESET || verb == TIME)
        return JS_UNDEFINED;

    auto_buf struct buf line = { 0 };
    inspect(&line, name, room_bytes);
    if (verb != COUNT && JS_IsUndefined(stored)) {
        buf_add_str(&line, ": no such timer");
        return emit(LOG_WARN, &line);
    }
    buf_printf(&line, ": %" PRId64 "%s", verb == COUNT ? number + 1 : now_ms - number,
               verb == COUNT ? "" : "ms");
    for (int i = 1; verb == TIME_LOG && i < argc && line.len <= room_bytes; i++) {
        buf_add_char(&line, ' ');
        inspect(&line, argv[i], room_bytes);
    }
    return emit(LOG_LOG, &line);
}

void console_install(void)
{
    static const char *const levels[LOG_LEVEL_COUNT] = { WIRE_LOG_LEVEL_NAMES };
    static const JSCFunctionListEntry others[] = {
        JS_CFUNC_DEF("assert", 0, check),
        JS_CFUNC_DEF("clear", 0, clear),
        JS_CFUNC_DEF("dir", 1, write_dir),
        JS_CFUNC_DEF("table", 1, write_table),
        JS_CFUNC_DEF("trace", 0, write_trace),
        JS_CFUNC_MAGIC_DEF("group", 0, group, true),
        JS_CFUNC_MAGIC_DEF("groupCollapsed", 0, group, true),
        JS_CFUNC_MAGIC_DEF("groupEnd", 0, group, false),
        JS_CFUNC_MAGIC_DEF("count", 0, use_label, COUNT),
        JS_CFUNC_MAGIC_DEF("countReset", 0, use_label, COUNT_RESET),
        JS_CFUNC_MAGIC_DEF("time", 0, use_label, TIME),
        JS_CFUNC_MAGIC_DEF("timeLog", 0, use_label, TIME_LOG),
        JS_CFUNC_MAGIC_DEF("timeEnd", 0, use_label, TIME_END),
    };
    JSValue console = JS_NewObject(ctx);
    for (int level = 0; level < LOG_LEVEL_COUNT; level++)
        define_plain(console, levels[level],
                     JS_NewCFunctionMagic(ctx, write_values, levels[level], 0,
                                          JS_CFUNC_generic_magic, level));
    JS_SetPropertyFunctionList(ctx, console, others, ARRAY_LEN(others));
    define_global("console", console);
    collection_iterator_install();
    counts = JS_NewObjectProto(ctx, JS_NULL);
    timers = JS_NewObjectProto(ctx, JS_NULL);
}

bool console_has_printed(void)
{
    return has_printed;
}

void console_limit(size_t max_bytes)
{
    room_bytes = max_bytes;
}
