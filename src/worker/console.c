#include "worker/console.h"

#include "base/text.h"
#include "worker/channel.h"
#include "worker/inspect.h"

static size_t room_bytes;
static bool overflowed;

static JSValue console_write(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                             int level)
{
    auto_buf struct buf line = { 0 };
    for (int i = 0; i < argc && !overflowed && line.len <= room_bytes; i++) {
        if (i)
            buf_add_char(&line, ' ');
        inspect(&line, argv[i], room_bytes);
    }
    require_memory(!line.failed);
    if (overflowed)
        return JS_UNDEFINED;

    /* A line costs its text and its end. The last goes a little over, so the host sees the cut. */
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

void console_install(void)
{
    static const char *const levels[LOG_LEVEL_COUNT] = { WIRE_LOG_LEVEL_NAMES };
    JSValue console = JS_NewObject(ctx);
    for (int level = 0; level < LOG_LEVEL_COUNT; level++)
        JS_SetPropertyStr(ctx, console, levels[level],
                          JS_NewCFunctionMagic(ctx, console_write, levels[level], 0,
                                               JS_CFUNC_generic_magic, level));
    define_global("console", console);
}

void console_limit(size_t max_bytes)
{
    room_bytes = max_bytes;
}
