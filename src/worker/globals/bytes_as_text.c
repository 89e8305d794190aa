/*
 * atob(), btoa() and Uint8Array's base64 and hex. A polyfill spends some fifty bytes on each
 * character, and TextDecoder and URL pass whole texts through these.
 */
#include "base/base64.h"
#include "base/text.h"
#include "worker/channel.h"
#include "worker/globals/installers.h"
#include "worker/intl/options.h"

enum notation {
    BASE64,
    HEX
};

enum last_chunk {
    LOOSE,
    STRICT,
    STOP_BEFORE_PARTIAL
};

static const struct choice alphabets[] = { { "base64", "+/", BASE64_PADDED },
                                           { "base64url", "-_", BASE64_URL },
                                           { 0 } };
static const struct choice last_chunks[] = { { "loose", .value = LOOSE },
                                             { "strict", .value = STRICT },
                                             { "stop-before-partial",
                                               .value = STOP_BEFORE_PARTIAL },
                                             { 0 } };

struct decoding {
    const struct choice *alphabet, *last_chunk;
    size_t max_bytes;
    size_t read; /* How much of the text has been read, all of it ASCII. */
    struct buf bytes;
};

static void decoding_free(struct decoding *it)
{
    buf_free(&it->bytes);
}

/* Its value in base 36, or else -1. */
static int digit_value(char c)
{
    c = ascii_lower(c);
    if (c >= '0' && c <= '9')
        return c - '0';
    return c >= 'a' && c <= 'z' ? c - 'a' + 10 : -1;
}

static int base64_value(const struct decoding *it, char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    if (c == it->alphabet->stem[0])
        return 62;
    return c == it->alphabet->stem[1] ? 63 : -1;
}

static size_t skip_spaces(struct span text, size_t at)
{
    while (at < text.len && text.data[at] && (uint8_t)text.data[at] <= ' ' &&
           strchr(" \t\n\f\r", text.data[at]))
        at++;
    return at;
}

static void add_chunk(struct decoding *it, uint32_t bits, unsigned count)
{
    for (unsigned i = 1; i < count; i++)
        buf_add_u8(&it->bytes, (uint8_t)(bits >> (6 * count - 8 * i)));
}

/* The rest of the text is empty or starts with "=". */
static bool end_base64(struct decoding *it, struct span text, size_t at, uint32_t bits,
                       unsigned count)
{
    int mode = it->last_chunk->value;
    unsigned pads = 0;
    for (; count >= 2 && count + pads < 4 && at < text.len && text.data[at] == '='; pads++)
        at = skip_spaces(text, at + 1);
    if (at < text.len)
        return false;
    bool is_partial = count && count + pads < 4;
    if (is_partial && mode == STOP_BEFORE_PARTIAL)
        return true;
    if (is_partial && (mode == STRICT || count == 1 || pads))
        return false;
    if (mode == STRICT && bits & ((1U << 6 * count % 8) - 1))
        return false;
    add_chunk(it, bits, count);
    it->read = text.len;
    return true;
}

/* Unlike base64_decode(), it forgives, and keeps what came before a fault. */
static bool read_base64(struct decoding *it, struct span text)
{
    uint32_t bits = 0;
    unsigned count = 0;
    for (size_t at = 0; it->bytes.len < it->max_bytes;) {
        at = skip_spaces(text, at);
        if (at == text.len || text.data[at] == '=')
            return end_base64(it, text, at, bits, count);
        int value = base64_value(it, text.data[at++]);
        if (value < 0)
            return false;
        if (count > it->max_bytes - it->bytes.len)
            break;
        bits = bits << 6 | (uint32_t)value;
        if (++count == 4) {
            add_chunk(it, bits, count);
            bits = count = 0;
            it->read = at;
        }
    }
    return true;
}

static bool read_hex(struct decoding *it, struct span text)
{
    for (; it->read < text.len && it->bytes.len < it->max_bytes; it->read += 2) {
        int high = digit_value(text.data[it->read]), low = digit_value(text.data[it->read + 1]);
        if (high < 0 || high > 15 || low < 0 || low > 15)
            return false;
        buf_add_u8(&it->bytes, (uint8_t)(high << 4 | low));
    }
    return true;
}

static JSValue refuse_character(const char *message)
{
    return JS_Throw(ctx, dom_exception_new("InvalidCharacterError", message));
}

static JSValue convert_latin1(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                              int encodes)
{
    if (!argc)
        return JS_ThrowTypeError(context, "this function needs a string");
    auto_text struct span text = text_of(argv[0]);
    auto_with(decoding_free) struct decoding it = { alphabets, last_chunks, SIZE_MAX };
    auto_buf struct buf out = { 0 };
    if (!text.data)
        return JS_EXCEPTION;
    if (encodes) {
        uint32_t point;
        for (struct span rest = text; rest.len; buf_add_u8(&it.bytes, (uint8_t)point))
            if (!utf8_next(&rest, &point) || point > UINT8_MAX)
                return refuse_character("btoa takes only Latin-1: for any text, use "
                                        "new TextEncoder().encode(text).toBase64()");
        base64_encode(&out, buf_span(&it.bytes), BASE64_PADDED);
    } else {
        if (!read_base64(&it, text))
            return refuse_character("The string to be decoded is not correctly encoded.");
        for (size_t i = 0; i < it.bytes.len; i++)
            utf8_add(&out, (uint8_t)it.bytes.data[i]);
    }
    require_memory(!it.bytes.failed);
    return string_of_buf(&out);
}

static size_t uint8_type(void)
{
    return view_type_find(span_of("Uint8Array"));
}

static bool check_array(JSValueConst value)
{
    return object_kind(value) == OBJECT_VIEW + uint8_type() ||
           (JS_ThrowTypeError(ctx, "this method needs a Uint8Array"), false);
}

/* Unlike Intl's, these convert nothing. The first is the default. */
static const struct choice *read_choice(struct intl_options *options, const char *name,
                                        const struct choice *list)
{
    auto_value JSValue value = option_value(options, name);
    auto_text struct span text = JS_IsString(value) ? text_of(value) : (struct span){ 0 };
    const struct choice *choice = JS_IsUndefined(value) ? list : choice_named(list, text);
    if (!choice)
        options_refuse(options, JS_ThrowTypeError, "%s is one of %s, %s%s%s", name, list[0].name,
                       list[1].name, list[2].name ? ", " : "", list[2].name ?: "");
    return choice;
}

static JSValue encode(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                      int notation)
{
    struct intl_options options = { notation == BASE64 ? ARGUMENT(0) : JS_UNDEFINED,
                                    !check_array(self) };
    options_begin(&options, false);
    const struct choice *alphabet = read_choice(&options, "alphabet", alphabets);
    bool omits_padding = option_flag(&options, "omitPadding") == true;
    options_end(&options);
    struct span bytes;
    if (options.failed || !(bytes.data = (char *)typed_array_bytes(self, &bytes.len)))
        return JS_EXCEPTION;

    auto_buf struct buf out = { 0 };
    if (notation == HEX) {
        char *digits = buf_reserve(&out, 2 * bytes.len);
        require_memory(digits);
        hex_encode(digits, bytes.data, bytes.len);
        buf_commit(&out, 2 * bytes.len);
        return string_of_buf(&out);
    }
    base64_encode(&out, bytes, (enum base64_style)alphabet->value);
    buf_add(&out, "==", -out.len % 4);
    if (omits_padding)
        buf_truncate(&out, MIN(out.len, (4 * bytes.len + 2) / 3));
    return string_of_buf(&out);
}

/* Into a new array if `target` is undefined. */
static JSValue decode(JSValueConst target, int argc, JSValueConst *argv, int notation)
{
    if (!JS_IsString(argv[0]))
        return JS_ThrowTypeError(ctx, "this method needs a string");
    struct intl_options options = { notation == BASE64 ? ARGUMENT(1) : JS_UNDEFINED };
    auto_with(decoding_free) struct decoding it = { .max_bytes = SIZE_MAX };
    options_begin(&options, false);
    it.alphabet = read_choice(&options, "alphabet", alphabets);
    it.last_chunk = read_choice(&options, "lastChunkHandling", last_chunks);
    options_end(&options);
    uint8_t *into = NULL;
    uint32_t length;
    if (options.failed ||
        (JS_IsObject(target) && !(into = typed_array_bytes(target, &it.max_bytes))) ||
        !length_read(argv[0], &length))
        return JS_EXCEPTION;

    auto_text struct span text = text_of(argv[0]);
    bool is_valid =
        notation == HEX ? length % 2 == 0 && read_hex(&it, text) : read_base64(&it, text);
    require_memory(!it.bytes.failed);
    if (into)
        memcpy(into, buf_span(&it.bytes).data, it.bytes.len);
    if (!is_valid)
        return JS_ThrowSyntaxError(ctx, "the string is not valid %s",
                                   notation == HEX ? "hex" : it.alphabet->name);
    if (into) {
        JSValue counts = JS_NewObject(ctx);
        define_plain(counts, "read", JS_NewInt64(ctx, (int64_t)it.read));
        define_plain(counts, "written", JS_NewInt64(ctx, (int64_t)it.bytes.len));
        return counts;
    }
    auto_value JSValue type =
        JS_GetPropertyUint32(ctx, intrinsics[VIEW_CONSTRUCTORS], (uint32_t)uint8_type());
    auto_value JSValue buffer =
        JS_NewArrayBufferCopy(ctx, (const uint8_t *)buf_span(&it.bytes).data, it.bytes.len);
    return JS_IsException(buffer) ? buffer : JS_CallConstructor(ctx, type, 1, &buffer);
}

static JSValue decode_new(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                          int notation)
{
    return decode(JS_UNDEFINED, argc, argv, notation);
}

static JSValue decode_into(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                           int notation)
{
    return check_array(self) ? decode(self, argc, argv, notation) : JS_EXCEPTION;
}

void bytes_as_text_install(void)
{
    static const JSCFunctionListEntry statics[] = {
        JS_CFUNC_MAGIC_DEF("fromBase64", 1, decode_new, BASE64),
        JS_CFUNC_MAGIC_DEF("fromHex", 1, decode_new, HEX),
    };
    static const JSCFunctionListEntry methods[] = {
        JS_CFUNC_MAGIC_DEF("setFromBase64", 1, decode_into, BASE64),
        JS_CFUNC_MAGIC_DEF("setFromHex", 1, decode_into, HEX),
        JS_CFUNC_MAGIC_DEF("toBase64", 0, encode, BASE64),
        JS_CFUNC_MAGIC_DEF("toHex", 0, encode, HEX),
    };
    auto_value JSValue type = engine_evaluate("Uint8Array");
    auto_value JSValue prototype = JS_GetPropertyStr(ctx, type, "prototype");
    JS_SetPropertyFunctionList(ctx, type, statics, ARRAY_LEN(statics));
    JS_SetPropertyFunctionList(ctx, prototype, methods, ARRAY_LEN(methods));
    define_global("atob", JS_NewCFunctionMagic(ctx, convert_latin1, "atob", 1,
                                               JS_CFUNC_generic_magic, false));
    define_global(
        "btoa", JS_NewCFunctionMagic(ctx, convert_latin1, "btoa", 1, JS_CFUNC_generic_magic, true));
}
