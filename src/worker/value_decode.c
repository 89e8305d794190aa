/*
 * Builds a JavaScript value from JSON with tags. Properties are defined, never assigned, so
 * "__proto__" is a key and no setter of a script runs.
 */
#include "base/base64.h"
#include "base/json.h"
#include "worker/channel.h"
#include "worker/dict.h"
#include "worker/values.h"

#include <math.h>

#define NOT_SHARED UINT32_MAX

enum {
    RECENT_KEY_SLOTS = 64,
    LONG_ARRAY_ITEMS = 32,
    MAX_SHAPE_KEYS = 32
};

struct recent_key {
    struct span text; /* In the input. */
    JSAtom atom;
};

struct decoder {
    struct reader in;
    struct buf scratch;
    JSValue shared; /* An array by id, once there is any. */
    struct recent_key recent_keys[RECENT_KEY_SLOTS];
};

static JSValue decode(struct decoder *d, uint32_t id);

static void expect(struct decoder *d, char c)
{
    require(json_accept(&d->in, c));
}

/* Lasts until the next string or number is read. */
static struct span read_text(struct decoder *d)
{
    struct span text;
    bool valid = json_read_string(&d->in, &d->scratch, &text);
    require_memory(!d->scratch.failed);
    require(valid);
    return text;
}

static struct span read_number(struct decoder *d)
{
    struct span text;
    require(json_read_number(&d->in, &text));
    return text;
}

static double to_double(struct decoder *d, struct span text)
{
    /* Most numbers are short runs of digits, which are exact without strtod(). */
    uint64_t whole = 0;
    size_t digits = 0;
    for (; digits < text.len && digits < 15 && (unsigned)(text.data[digits] - '0') < 10; digits++)
        whole = whole * 10 + (uint64_t)(text.data[digits] - '0');
    if (digits == text.len)
        return (double)whole;

    buf_truncate(&d->scratch, 0);
    buf_add_span(&d->scratch, text);
    require_memory(!d->scratch.failed);
    return strtod(d->scratch.data, NULL);
}

static JSValue to_bigint(struct span digits)
{
    auto_value JSValue text = string_of(digits);
    return intrinsic_call(BIGINT, JS_UNDEFINED, 1, &text);
}

static JSValue decode_number(struct decoder *d, bool is_exact)
{
    struct span text = read_number(d);
    if (is_exact && value_is_large_integer(text))
        return to_bigint(text);
    return JS_NewFloat64(ctx, to_double(d, text));
}

static struct span text_argument(struct decoder *d)
{
    expect(d, ',');
    return read_text(d);
}

static uint32_t count_argument(struct decoder *d)
{
    expect(d, ',');
    return (uint32_t)to_double(d, read_number(d));
}

/* Records a new object before its contents are read, which is what lets them refer to it. */
static JSValue share(struct decoder *d, uint32_t id, JSValue object)
{
    if (id == NOT_SHARED || JS_IsException(object))
        return object;
    if (JS_IsUndefined(d->shared))
        d->shared = JS_NewArray(ctx);
    JS_DefinePropertyValueUint32(ctx, d->shared, id, JS_DupValue(ctx, object), JS_PROP_C_W_E);
    return object;
}

static JSAtom atom_of(struct span key)
{
    /* JS_NewAtomLen() would match UTF-8 against Latin-1 atoms byte for byte. */
    for (size_t i = 0; i < key.len; i++) {
        if (key.data[i] & 0x80) {
            auto_value JSValue name = string_of(key);
            return JS_ValueToAtom(ctx, name);
        }
    }
    return JS_NewAtomLen(ctx, key.data, key.len);
}

/* Rows repeat their keys. The atom is borrowed until the next key is read. */
static JSAtom member_atom(struct decoder *d, struct span key)
{
    size_t hash =
        key.len ? key.len * 7 + (uint8_t)key.data[0] * 3U + (uint8_t)key.data[key.len - 1] : 0;
    struct recent_key *recent = &d->recent_keys[hash % RECENT_KEY_SLOTS];
    if (!recent->text.data || !span_equal(recent->text, key)) {
        JS_FreeAtom(ctx, recent->atom);
        recent->atom = atom_of(value_key_resembles_tag(key) ? span_skip(key, 1) : key);
        recent->text = key.data == d->scratch.data ? (struct span){ 0 } : key;
    }
    return recent->atom;
}

/* The rest of an object whose first key has been read. */
static bool decode_members(struct decoder *d, JSValueConst object, struct span key, int flags)
{
    for (;; key = read_text(d)) {
        auto_atom JSAtom atom = JS_DupAtom(ctx, member_atom(d, key));
        expect(d, ':');
        JSValue value = decode(d, NOT_SHARED);
        if (JS_IsException(value) || JS_DefinePropertyValue(ctx, object, atom, value, flags) < 0)
            return false;
        if (!json_accept(&d->in, ','))
            return json_accept(&d->in, '}');
    }
}

/* Takes a "holes" tag if one comes next, and returns its count. */
static uint32_t take_holes(struct decoder *d)
{
    struct reader before = d->in;
    if (json_accept(&d->in, '{') && json_peek(&d->in) == '"' && strchr("$\\", d->in.rest.data[1]) &&
        span_is(read_text(d), VALUE_TAG_KEY) && json_accept(&d->in, ':') &&
        json_accept(&d->in, '[') && value_tag_find(read_text(d)) == TAG_HOLES) {
        uint32_t count = count_argument(d);
        expect(d, ']');
        expect(d, '}');
        return count;
    }
    d->in = before;
    return 0;
}

/*
 * QuickJS forgets each shape that an object has outgrown, and would copy it anew for every row.
 * Returns objects that keep those of this row alive, one for each prefix of its keys.
 */
static JSValue pin_shapes(JSValueConst row)
{
    auto_keys struct keys keys = { 0 };
    JSValue pins = JS_NewArray(ctx);
    if (!JS_IsObject(row) || object_kind(row) != OBJECT_OTHER ||
        !keys_read(&keys, row, JS_GPN_STRING_MASK))
        return pins;
    for (uint32_t count = 0; count < MIN(keys.count, (uint32_t)MAX_SHAPE_KEYS); count++) {
        JSValue pin = JS_NewObject(ctx);
        for (uint32_t i = 0; i < count; i++)
            JS_DefinePropertyValue(ctx, pin, keys.items[i].atom, JS_NULL, JS_PROP_C_W_E);
        JS_DefinePropertyValueUint32(ctx, pins, count, pin, JS_PROP_C_W_E);
    }
    return pins;
}

static JSValue decode_array(struct decoder *d, uint32_t id)
{
    auto_value JSValue array = share(d, id, JS_NewArray(ctx));
    if (json_accept(&d->in, ']'))
        return take_value(&array);

    auto_value JSValue pins = JS_UNDEFINED;
    uint32_t length = 0, holes;
    do {
        if ((holes = take_holes(d))) {
            length += holes;
            continue;
        }
        JSValue item = decode(d, NOT_SHARED);
        if (length == LONG_ARRAY_ITEMS)
            pins = pin_shapes(item);
        if (JS_IsException(item) ||
            JS_DefinePropertyValueUint32(ctx, array, length++, item, JS_PROP_C_W_E) < 0)
            return JS_EXCEPTION;
    } while (json_accept(&d->in, ','));
    expect(d, ']');
    if (holes)
        JS_SetPropertyStr(ctx, array, "length", JS_NewUint32(ctx, length));
    return take_value(&array);
}

/* Its key is exact under any ledger. */
static JSValue decode_dict_key(struct decoder *d)
{
    return strchr("\"tfn", json_peek(&d->in)) ? decode(d, NOT_SHARED) : decode_number(d, true);
}

static bool add_entry(JSValueConst collection, enum value_tag tag, JSValueConst key,
                      JSValueConst value)
{
    if (is_dict(collection))
        return dict_add(collection, key, value);
    auto_value JSValue added = intrinsic_call(tag == TAG_SET ? SET_ADD : MAP_SET, collection, 2,
                                              (JSValue[]){ key, value });
    return !JS_IsException(added);
}

static JSValue decode_collection(struct decoder *d, uint32_t id, enum value_tag tag)
{
    bool has_keys = tag != TAG_SET;
    /* A script with an older ledger has always had a dict as a Map. */
    JSValue empty = tag == TAG_DICT && !has_old_ledger
                        ? dict_new()
                        : JS_CallConstructor(ctx, intrinsics[has_keys ? MAP : SET], 0, NULL);
    auto_value JSValue collection = share(d, id, empty);
    while (!JS_IsException(collection) && json_accept(&d->in, ',')) {
        if (has_keys)
            expect(d, '[');
        auto_value JSValue key = tag == TAG_DICT ? decode_dict_key(d) : decode(d, NOT_SHARED);
        if (JS_IsException(key))
            return JS_EXCEPTION;
        auto_value JSValue value = JS_UNDEFINED;
        if (has_keys) {
            expect(d, ',');
            if (JS_IsException(value = decode(d, NOT_SHARED)))
                return JS_EXCEPTION;
            expect(d, ']');
        }
        if (!add_entry(collection, tag, key, value))
            return JS_EXCEPTION;
    }
    return take_value(&collection);
}

static JSValue decode_bytes(struct decoder *d)
{
    auto_buf struct buf bytes = { 0 };
    require_memory(base64_decode(&bytes, text_argument(d), BASE64_PADDED));
    return JS_NewArrayBufferCopy(ctx, (const uint8_t *)bytes.data, bytes.len);
}

static JSValue decode_view(struct decoder *d)
{
    size_t type = view_type_find(text_argument(d));
    require(type < VIEW_TYPE_COUNT);
    expect(d, ',');
    auto_value JSValue buffer = decode(d, NOT_SHARED);
    if (JS_IsException(buffer))
        return JS_EXCEPTION;
    JSValue offset = JS_NewUint32(ctx, count_argument(d));
    JSValue length = JS_NewUint32(ctx, count_argument(d) / view_types[type].element_bytes);
    auto_value JSValue constructor =
        JS_GetPropertyUint32(ctx, intrinsics[VIEW_CONSTRUCTORS], (uint32_t)type);
    return JS_CallConstructor(ctx, constructor, 3, (JSValue[]){ buffer, offset, length });
}

static JSValue decode_error(struct decoder *d, uint32_t id)
{
    auto_value JSValue error = share(d, id, JS_CallConstructor(ctx, intrinsics[ERROR], 0, NULL));
    if (JS_IsException(error))
        return JS_EXCEPTION;
    struct span name = text_argument(d);
    auto_atom JSAtom atom = atom_of(name);
    auto_value JSValue prototype = JS_GetProperty(ctx, intrinsics[ERROR_PROTOTYPES], atom);
    if (JS_IsObject(prototype))
        JS_SetPrototype(ctx, error, prototype);
    else
        define_hidden(error, "name", string_of(name));
    define_hidden(error, "message", string_of(text_argument(d)));

    if (json_accept(&d->in, ',')) {
        expect(d, '{');
        if (!json_accept(&d->in, '}') &&
            !decode_members(d, error, read_text(d), JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE))
            return JS_EXCEPTION;
    }
    return take_value(&error);
}

static JSValue decode_tag(struct decoder *d, enum value_tag tag, uint32_t id)
{
    auto_value JSValue first = JS_UNDEFINED;
    auto_value JSValue second = JS_UNDEFINED;
    switch (tag) {
    case TAG_NUMBER: {
        struct span name = text_argument(d);
        if (span_is(name, "NaN"))
            return JS_NewFloat64(ctx, NAN);
        return JS_NewFloat64(ctx, span_starts(name, "-") ? -INFINITY : INFINITY);
    }
    case TAG_BIGINT:
        return to_bigint(text_argument(d));
    case TAG_REF:
        return JS_GetPropertyUint32(ctx, d->shared, count_argument(d));
    case TAG_SHARED:
        id = count_argument(d);
        expect(d, ',');
        return decode(d, id);
    case TAG_DATE:
        expect(d, ',');
        first = json_accept_word(&d->in, "null") ? JS_NAN : string_of(read_text(d));
        return share(d, id, JS_CallConstructor(ctx, intrinsics[DATE], 1, &first));
    case TAG_REGEXP:
        first = string_of(text_argument(d));
        second = string_of(text_argument(d));
        return share(d, id,
                     JS_CallConstructor(ctx, intrinsics[REGEXP], 2, (JSValue[]){ first, second }));
    case TAG_MAP:
    case TAG_SET:
    case TAG_DICT:
        return decode_collection(d, id, tag);
    case TAG_BYTES:
        return share(d, id, decode_bytes(d));
    case TAG_VIEW:
        return share(d, id, decode_view(d));
    case TAG_ERROR:
        return decode_error(d, id);
    default:
        require(tag == TAG_UNDEFINED);
        return JS_UNDEFINED;
    }
}

static JSValue decode_object(struct decoder *d, uint32_t id)
{
    if (json_accept(&d->in, '}'))
        return share(d, id, JS_NewObject(ctx));

    struct span key = read_text(d);
    if (!span_is(key, VALUE_TAG_KEY)) {
        auto_value JSValue object = share(d, id, JS_NewObject(ctx));
        return decode_members(d, object, key, JS_PROP_C_W_E) ? take_value(&object) : JS_EXCEPTION;
    }
    expect(d, ':');
    expect(d, '[');
    JSValue value = decode_tag(d, value_tag_find(read_text(d)), id);
    if (!JS_IsException(value)) {
        expect(d, ']');
        expect(d, '}');
    }
    return value;
}

static JSValue decode(struct decoder *d, uint32_t id)
{
    switch (json_peek(&d->in)) {
    case '{':
        expect(d, '{');
        return decode_object(d, id);
    case '[':
        expect(d, '[');
        return decode_array(d, id);
    case '"':
        return string_of(read_text(d));
    case 't':
        return JS_NewBool(ctx, json_accept_word(&d->in, "true"));
    case 'f':
        return JS_NewBool(ctx, !json_accept_word(&d->in, "false"));
    case 'n':
        require(json_accept_word(&d->in, "null"));
        return JS_NULL;
    default:
        return decode_number(d, !has_old_ledger);
    }
}

JSValue value_decode(struct span json)
{
    struct decoder d = { .in = { json }, .shared = JS_UNDEFINED };
    JSValue value = decode(&d, NOT_SHARED);
    JS_FreeValue(ctx, d.shared);
    for (size_t i = 0; i < RECENT_KEY_SLOTS; i++)
        if (d.recent_keys[i].atom)
            JS_FreeAtom(ctx, d.recent_keys[i].atom);
    buf_free(&d.scratch);
    return value;
}
