/* The format specifiers of console.log(), such as %s and %d. */
#include "base/text.h"
#include "worker/console.h"
#include "worker/exact_json.h"
#include "worker/inspect.h"

#include <math.h>

/* Of an object with a toString() of a script's own, %s prints what that gives. */
static bool has_own_text(JSValueConst value)
{
    auto_value JSValue method = JS_GetPropertyStr(ctx, value, "toString");
    auto_text struct span text =
        JS_IsFunction(ctx, method) ? function_source(method) : (struct span){ 0 };
    discard_exception();
    return text.len && !strstr(text.data, "[native code]");
}

static JSValue convert(char letter, JSValueConst value)
{
    if (letter == 'j')
        return exact_json_stringify(value);
    if (letter == 's' && JS_IsObject(value) && has_own_text(value))
        return JS_ToString(ctx, value);
    if (!strchr("dif", letter) || (JS_IsBigInt(ctx, value) && letter != 'f'))
        return JS_DupValue(ctx, value);
    if (JS_IsSymbol(value))
        return JS_NewFloat64(ctx, NAN);
    if (letter == 'd')
        return intrinsic_call(NUMBER, JS_UNDEFINED, 1, &value);
    return intrinsic_call(letter == 'i' ? PARSE_INT : PARSE_FLOAT, JS_UNDEFINED, 1, &value);
}

static void add_specified(struct buf *out, char letter, JSValueConst value, size_t max_bytes)
{
    auto_value JSValue converted = convert(letter, value);
    if (JS_IsException(converted))
        discard_exception();
    if (ascii_lower(letter) == 'o')
        inspect_quoted(out, value, max_bytes);
    else if (letter != 'c')
        inspect(out, JS_IsException(converted) ? value : converted, max_bytes);
}

/* Returns how many of the values it has used. */
static int add_formatted(struct buf *out, int argc, JSValueConst *argv, size_t max_bytes)
{
    auto_text struct span format = text_of(argv[0]);
    int used = 1;
    for (size_t at = 0; at < format.len && out->len <= max_bytes + 4; at++) {
        char letter = (char)(format.data[at] == '%' ? format.data[at + 1] : '\0');
        if (letter && strchr("sdifjoOc", letter) && used < argc) {
            add_specified(out, letter, argv[used++], max_bytes);
            at++;
        } else {
            buf_add_char(out, format.data[at]);
            at += letter == '%';
        }
    }
    return used;
}

void console_add_values(struct buf *out, int argc, JSValueConst *argv, size_t max_bytes)
{
    int i = argc > 1 && JS_IsString(argv[0]) ? add_formatted(out, argc, argv, max_bytes) : 0;
    for (; i < argc && out->len <= max_bytes; i++) {
        buf_add_str(out, i ? " " : "");
        inspect(out, argv[i], max_bytes);
    }
}
