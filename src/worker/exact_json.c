/*
 * The engine still does the parsing and the writing. A large integer passes through it as a marked
 * string: the run's marker, and then the digits. The marker comes from the run's seed, so a tool's
 * data cannot pose as one.
 *
 * Bare digits past the safe integers are read as a BigInt, so a whole Number of that size is
 * written with ".0". Reading some such digits as a Number instead would round the ids among them.
 */
#include "worker/exact_json.h"

#include "base/json.h"
#include "base/text.h"
#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/typescript/token.h"

#include <assert.h>

enum {
    MARKER_BYTES = 17,
    /* An integer with fewer digits is always safe. */
    MIN_LARGE_DIGITS = 16
};

static_assert(2 * (MARKER_BYTES - 1) <= WIRE_SEED_BYTES, "each letter takes two bytes of the seed");

static char quoted_marker[1 + MARKER_BYTES + 1] = "\"";
static char *const marker = quoted_marker + 1;
static JSValue json_object, engine_parse, engine_stringify, bigint_prototype;

/* C functions as values. The walk recurses through one, so that the engine checks the stack. */
static JSValue revive_function, unmark_function, mark_function;

/* Of the innermost JSON.stringify() that is running. */
static struct stringify_state {
    bool marks_in_to_json, has_marked;
} stringifying;

/* A quick test for a long run of digits that starts no fraction and no string. */
static bool may_have_large_integer(struct span text)
{
    /* Every such run covers one of the bytes that this loop stops at. */
    for (size_t at = MIN_LARGE_DIGITS - 1; at < text.len; at += MIN_LARGE_DIGITS) {
        if (!is_digit(text.data[at]))
            continue;
        size_t start = at;
        while (start > 0 && is_digit(text.data[start - 1]))
            start--;
        while (at < text.len && is_digit(text.data[at]))
            at++;
        bool is_inner = start > 0 && (text.data[start - 1] == '.' || text.data[start - 1] == '"');
        if (at - start >= MIN_LARGE_DIGITS && !is_inner)
            return true;
    }
    return false;
}

/* From an opening quote to just past the closing one. */
static struct span skip_string(struct span text)
{
    size_t at = 1;
    while (at < text.len && text.data[at] != '"')
        at += text.data[at] == '\\' ? 2 : 1;
    return span_skip(text, MIN(at + 1, text.len));
}

/* Copies the text with each large integer wrapped. If there is none, `out` stays empty. */
static void wrap_large_integers(struct span text, const char *before, const char *after,
                                struct buf *out)
{
    if (!may_have_large_integer(text))
        return;
    const char *copied = text.data;
    for (struct reader in = { text }; json_peek(&in);) {
        struct span number;
        char first = in.rest.data[0];
        if (first == '"') {
            in.rest = skip_string(in.rest);
        } else if ((first != '-' && !is_digit(first)) || !json_read_number(&in, &number)) {
            in.rest = span_skip(in.rest, 1);
        } else if (value_is_large_integer(number) && json_peek(&in) != ':') {
            buf_add(out, copied, (size_t)(number.data - copied));
            buf_printf(out, "%s%.*s%s", before, SPAN_ARGS(number), after);
            copied = number.data + number.len;
        }
    }
    if (out->len)
        buf_add_span(out, span_skip(text, (size_t)(copied - text.data)));
    require_memory(!out->failed);
}

/* A reviver that makes a BigInt of each marked string. */
static JSValue unmark(JSContext *context, JSValueConst holder, int argc, JSValueConst *argv)
{
    if (!JS_IsString(argv[1]))
        return JS_DupValue(context, argv[1]);
    auto_text struct span text = text_of(argv[1]);
    if (!span_starts(text, marker))
        return JS_DupValue(context, argv[1]);
    auto_value JSValue digits = string_of(span_skip(text, MARKER_BYTES));
    return intrinsic_call(BIGINT, JS_UNDEFINED, 1, &digits);
}

JSValue exact_json_parse(struct span text, const char *file_name)
{
    auto_buf struct buf marked = { 0 };
    if (!has_old_ledger)
        wrap_large_integers(text, quoted_marker, "\"", &marked);
    if (!marked.len)
        return JS_ParseJSON(ctx, text.data, text.len, file_name);

    auto_value JSValue source = string_of(buf_span(&marked));
    buf_free(&marked);
    JSValue value =
        JS_Call(ctx, engine_parse, JS_UNDEFINED, 2, (JSValue[]){ source, unmark_function });
    if (!JS_IsException(value))
        return value;

    /* A syntax error must give its place in the script's own text. */
    auto_value JSValue error = JS_GetException(ctx);
    auto_value JSValue rounded = JS_ParseJSON(ctx, text.data, text.len, file_name);
    return JS_IsException(rounded) ? JS_EXCEPTION : JS_Throw(ctx, take_value(&error));
}

static bool revive_member(JSValueConst holder, JSAtom name, JSValueConst reviver)
{
    auto_value JSValue key = JS_AtomToString(ctx, name);
    JSValue revived = JS_Call(ctx, revive_function, holder, 2, (JSValue[]){ key, reviver });
    if (JS_IsException(revived))
        return false;
    if (JS_IsUndefined(revived))
        return JS_DeleteProperty(ctx, holder, name, 0) >= 0;
    return JS_DefinePropertyValue(ctx, holder, name, revived, JS_PROP_C_W_E) >= 0;
}

static bool revive_members(JSValueConst holder, JSValueConst reviver)
{
    auto_keys struct keys keys = { 0 };
    bool is_done = keys_read(&keys, holder, JS_GPN_STRING_MASK);
    for (uint32_t i = 0; is_done && i < keys.count; i++)
        is_done = revive_member(holder, keys.items[i].atom, reviver);
    return is_done;
}

/*
 * The script's reviver has a walk of its own, after all the BigInts are in place, because it can
 * look at members that it has not been given yet. The arguments are a key and that reviver.
 */
static JSValue revive(JSContext *context, JSValueConst holder, int argc, JSValueConst *argv)
{
    JSValueConst key = argv[0], reviver = argv[1];
    auto_atom JSAtom name = JS_ValueToAtom(context, key);
    auto_value JSValue value = JS_GetProperty(context, holder, name);
    if (JS_IsException(value) || (JS_IsObject(value) && !revive_members(value, reviver)))
        return JS_EXCEPTION;
    return JS_Call(context, reviver, holder, 2, (JSValue[]){ key, value });
}

static JSValue parse(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue source = JS_ToString(context, argv[0]);
    if (JS_IsException(source))
        return JS_EXCEPTION;
    auto_text struct span text = text_of(source);
    JSValueConst reviver = argv[1];
    if (!JS_IsFunction(context, reviver))
        return exact_json_parse(text, "<input>");
    if (!may_have_large_integer(text))
        return JS_Call(context, engine_parse, self, 2, (JSValue[]){ source, reviver });

    JSValue value = exact_json_parse(text, "<input>");
    if (JS_IsException(value))
        return JS_EXCEPTION;
    auto_value JSValue root = JS_NewObject(context);
    auto_value JSValue key = JS_NewString(context, "");
    define_plain(root, "", value);
    return revive(context, root, 2, (JSValue[]){ key, reviver });
}

/* Gives the marked string for `self`, which is a BigInt, boxed or not. */
static JSValue mark(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue integer = object_unbox(self, OBJECT_BIGINT);
    if (JS_IsException(integer))
        return JS_EXCEPTION;
    auto_text struct span digits = text_of(integer);
    if (!digits.data)
        return JS_EXCEPTION;
    auto_buf struct buf marked = { 0 };
    buf_add_str(&marked, marker);
    buf_add_span(&marked, digits);
    stringifying.has_marked = true;
    return string_of_buf(&marked);
}

/*
 * BigInt.prototype.toJSON exists only while JSON.stringify() needs it. So a script that defines its
 * own, if there is none, still does.
 */
static JSValue get_to_json(JSContext *context, JSValueConst self)
{
    return stringifying.marks_in_to_json ? JS_DupValue(context, mark_function) : JS_UNDEFINED;
}

static JSValue set_to_json(JSContext *context, JSValueConst self, JSValueConst value)
{
    if (JS_IsObject(self))
        define_plain(self, "toJSON", JS_DupValue(context, value));
    return JS_UNDEFINED;
}

/* The script's replacer sees each BigInt as it is. What it leaves a BigInt is marked. */
static JSValue replace_and_mark(JSContext *context, JSValueConst holder, int argc,
                                JSValueConst *argv, int magic, JSValue *replacer)
{
    auto_value JSValue value = JS_Call(context, *replacer, holder, argc, argv);
    if (JS_IsBigInt(context, value) || object_kind(value) == OBJECT_BIGINT)
        return mark(context, value, 0, NULL);
    return take_value(&value);
}

/* Each marked string loses its quotes and its marker. */
static JSValue unquote_marked(struct span text)
{
    auto_buf struct buf out = { 0 };
    struct span rest = text;
    for (const char *found; (found = memmem(rest.data, rest.len, marker, MARKER_BYTES));) {
        const char *digits = found + MARKER_BYTES;
        const char *end = digits + strspn(digits, "-0123456789");
        if (found > rest.data && found[-1] == '"' && *end == '"') {
            buf_add(&out, rest.data, (size_t)(found - 1 - rest.data));
            buf_add(&out, digits, (size_t)(end - digits));
            end++;
        } else {
            buf_add(&out, rest.data, (size_t)(end - rest.data));
        }
        rest = span_skip(rest, (size_t)(end - rest.data));
    }
    buf_add_span(&out, rest);
    return string_of_buf(&out);
}

/* With any other indentation the text is not JSON, and its numbers cannot be told from the rest. */
static bool is_blank(JSValueConst gap)
{
    if (!JS_IsString(gap))
        return true;
    auto_text struct span text = text_of(gap);
    return !text_trim(text).len;
}

/* In the engine's text every BigInt is still a marked string, so bare digits are a Number's. */
static JSValue respell_integers(JSValueConst json, JSValueConst gap, bool has_marked)
{
    auto_text struct span text = text_of(json);
    if (!text.data)
        return JS_EXCEPTION;
    auto_buf struct buf with_fractions = { 0 };
    if (is_blank(gap))
        wrap_large_integers(text, "", ".0", &with_fractions);
    if (has_marked)
        return unquote_marked(with_fractions.len ? buf_span(&with_fractions) : text);
    return with_fractions.len ? string_of(buf_span(&with_fractions)) : JS_DupValue(ctx, json);
}

static JSValue stringify_marked(JSValueConst value, JSValueConst given_replacer, JSValueConst gap)
{
    bool has_replacer = JS_IsFunction(ctx, given_replacer);
    auto_value JSValue replacer =
        has_replacer ? JS_NewCFunctionData(ctx, replace_and_mark, 2, 0, 1, &given_replacer)
                     : JS_DupValue(ctx, given_replacer);

    struct stringify_state outer = stringifying;
    stringifying = (struct stringify_state){ .marks_in_to_json = !has_replacer };
    auto_value JSValue json = JS_JSONStringify(ctx, value, replacer, gap);
    bool has_marked = stringifying.has_marked;
    stringifying = outer;
    return JS_IsString(json) ? respell_integers(json, gap, has_marked) : take_value(&json);
}

static JSValue keep_value(JSContext *context, JSValueConst holder, int argc, JSValueConst *argv)
{
    return JS_DupValue(context, argv[1]);
}

static JSValue stringify(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    JSValue json = stringify_marked(argv[0], argv[1], argv[2]);
    if (!JS_IsException(json) || JS_IsObject(argv[1]))
        return json;

    /* Only a replacer sees a BigInt that a toJSON() returned, and one would slow every call. */
    auto_value JSValue error = JS_GetException(context);
    auto_buf struct buf message = { 0 };
    if (object_kind(error) == OBJECT_ERROR)
        property_add_text(&message, error, "message");
    if (!span_is(buf_span(&message), "Do not know how to serialize a BigInt"))
        return JS_Throw(context, take_value(&error));
    auto_value JSValue replacer = JS_NewCFunction(context, keep_value, "", 2);
    return stringify_marked(argv[0], replacer, argv[2]);
}

JSValue exact_json_stringify(JSValueConst value)
{
    if (has_old_ledger)
        return JS_JSONStringify(ctx, value, JS_UNDEFINED, JS_UNDEFINED);
    return stringify(ctx, JS_UNDEFINED, 3, (JSValue[]){ value, JS_UNDEFINED, JS_UNDEFINED });
}

void exact_json_install(void)
{
    static const JSCFunctionListEntry to_json = JS_CGETSET_DEF("toJSON", get_to_json, set_to_json);
    json_object = engine_evaluate("JSON");
    bigint_prototype = engine_evaluate("BigInt.prototype");
    engine_parse = engine_evaluate("JSON.parse");
    engine_stringify = engine_evaluate("JSON.stringify");
    revive_function = JS_NewCFunction(ctx, revive, "", 2);
    unmark_function = JS_NewCFunction(ctx, unmark, "", 2);
    mark_function = JS_NewCFunction(ctx, mark, "toJSON", 0);

    define_hidden(json_object, "parse", JS_NewCFunction(ctx, parse, "parse", 2));
    define_hidden(json_object, "stringify", JS_NewCFunction(ctx, stringify, "stringify", 3));
    JS_SetPropertyFunctionList(ctx, bigint_prototype, &to_json, 1);
}

static void restore_engine_functions(void)
{
    define_hidden(json_object, "parse", JS_DupValue(ctx, engine_parse));
    define_hidden(json_object, "stringify", JS_DupValue(ctx, engine_stringify));
    auto_atom JSAtom name = JS_NewAtom(ctx, "toJSON");
    JS_DeleteProperty(ctx, bigint_prototype, name, 0);
}

void exact_json_start(const uint8_t seed[WIRE_SEED_BYTES])
{
    if (has_old_ledger) {
        restore_engine_functions();
        return;
    }
    /* A script can get to see the marker, so it must not give a part of the seed away. */
    marker[0] = '#';
    for (size_t i = 1; i < MARKER_BYTES; i++)
        marker[i] = (char)('a' + (seed[2 * i - 2] ^ seed[2 * i - 1]) % 26);
}
