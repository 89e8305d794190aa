/* Writes a JavaScript value as JSON with tags, in one walk, so that each getter runs once. */
#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/dict.h"
#include "worker/values.h"

#include <math.h>

enum {
    MAX_PATH_BYTES = 400,
    MAX_KEY_BYTES = 60
};

/* An object that has been met. Holding it keeps its address from being used again. */
struct visit {
    JSValue object;
    uint32_t shared_id;
    bool shared;
};

/*
 * A place in the output that needs more text if its object turns out to be shared. Whether it is
 * shows only later, and walking the value twice would run its getters twice.
 */
struct mark {
    uint32_t offset;
    uint32_t visit : 30;
    uint32_t kind : 2;
};

enum {
    MARK_OPEN,
    MARK_CLOSE,
    MARK_REF
};

struct encoder {
    struct buf *out;
    struct encode_options options;
    enum encode_status status;
    uint32_t depth;
    struct buf visits, marks;
    uint32_t *slots; /* By address, one more than an index into `visits`. */
    size_t slot_count;
    bool any_shared;
    struct buf problem, path;
};

static JSAtom to_json_name, constructor_name;

static bool encode(struct encoder *e, JSValueConst value);

static bool stop(struct encoder *e, enum encode_status status)
{
    e->status = status;
    return false;
}

static bool refuse(struct encoder *e, const char *what)
{
    buf_add_str(&e->problem, what);
    return stop(e, ENCODE_UNSUPPORTED);
}

static bool has_room(struct encoder *e, size_t bytes)
{
    require_memory(!e->out->failed);
    return e->out->len + bytes <= e->options.max_bytes || stop(e, ENCODE_TOO_LARGE);
}

/* The path is put together on the way back out of a failure. It keeps the outer steps. */
static bool prepend_to_path(struct encoder *e, struct buf *step)
{
    buf_add_span(step, utf8_cut(buf_span(&e->path), MAX_PATH_BYTES));
    buf_free(&e->path);
    e->path = *step;
    return false;
}

static bool prepend_index(struct encoder *e, const char *before, uint32_t index)
{
    struct buf step = { 0 };
    buf_printf(&step, "%s[%u]", before, index);
    return prepend_to_path(e, &step);
}

static bool prepend_key(struct encoder *e, struct span key)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$0123456789";
    struct buf step = { 0 };
    if (key.len && key.len <= MAX_KEY_BYTES && strspn(key.data, plain) == key.len &&
        (key.data[0] < '0' || key.data[0] > '9')) {
        buf_printf(&step, ".%s", key.data);
    } else {
        buf_add_char(&step, '[');
        json_add_string(&step, utf8_cut(key, MAX_KEY_BYTES));
        buf_add_char(&step, ']');
    }
    return prepend_to_path(e, &step);
}

static uint32_t *find_slot(struct encoder *e, JSValueConst object)
{
    const struct visit *visits = buf_items(&e->visits, struct visit);
    void *address = JS_VALUE_GET_PTR(object);
    for (size_t at = (size_t)((uintptr_t)address * 0x9e3779b97f4a7c15ULL >> 32);; at++) {
        uint32_t *slot = &e->slots[at & (e->slot_count - 1)];
        if (!*slot || JS_VALUE_GET_PTR(visits[*slot - 1].object) == address)
            return slot;
    }
}

/* Returns whether the object is new, and its index either way. */
static bool visit(struct encoder *e, JSValueConst object, uint32_t *index)
{
    uint32_t count = (uint32_t)buf_count(&e->visits, struct visit);
    if (count >= e->slot_count / 2) {
        free(e->slots);
        e->slot_count = MAX(e->slot_count * 2, 16U);
        e->slots = calloc(e->slot_count, sizeof(*e->slots));
        require_memory(e->slots);
        for (uint32_t i = 0; i < count; i++)
            *find_slot(e, buf_items(&e->visits, struct visit)[i].object) = i + 1;
    }
    uint32_t *slot = find_slot(e, object);
    if (count && *slot) {
        *index = *slot - 1;
        buf_items(&e->visits, struct visit)[*index].shared = e->any_shared = true;
        return false;
    }
    buf_add(&e->visits, &(struct visit){ .object = JS_DupValue(ctx, object) },
            sizeof(struct visit));
    require_memory(!e->visits.failed);
    *index = count;
    *slot = count + 1;
    return true;
}

static void mark(struct encoder *e, uint32_t index, unsigned kind)
{
    struct mark added = { (uint32_t)e->out->len, index & 0x3fffffff, kind & 3 };
    buf_add(&e->marks, &added, sizeof(added));
    require_memory(!e->marks.failed);
}

static void open_tag(struct buf *out, enum value_tag tag)
{
    buf_add_str(out, "{\"" VALUE_TAG_KEY "\":[\"");
    buf_add_str(out, value_tag_names[tag]);
    buf_add_char(out, '"');
}

static bool close_tag(struct buf *out)
{
    buf_add_str(out, "]}");
    return true;
}

static void expand_marks(struct encoder *e)
{
    struct buf expanded = { 0 };
    uint32_t copied = 0, next_id = 0;
    buf_each(&e->marks, struct mark, at) {
        struct visit *object = &buf_items(&e->visits, struct visit)[at->visit];
        if (!object->shared)
            continue;
        buf_add(&expanded, e->out->data + copied, at->offset - copied);
        copied = at->offset;
        if (at->kind == MARK_OPEN) {
            object->shared_id = next_id++;
            open_tag(&expanded, TAG_SHARED);
            buf_printf(&expanded, ",%u,", object->shared_id);
        } else if (at->kind == MARK_REF) {
            buf_printf(&expanded, ",%u", object->shared_id);
        } else {
            close_tag(&expanded);
        }
    }
    buf_add_span(&expanded, span_skip(buf_span(e->out), copied));
    buf_free(e->out);
    *e->out = expanded;
}

static bool encode_text(struct encoder *e, JSValueConst value, bool quoted)
{
    auto_text struct span text = text_of(value);
    if (!text.data)
        return stop(e, ENCODE_THREW);
    if (!has_room(e, text.len))
        return false;
    if (quoted)
        json_add_string(e->out, text);
    else
        buf_add_span(e->out, text);
    return true;
}

/* A comma, and then a value that was just computed, as a string. It takes `value`. */
static bool encode_text_argument(struct encoder *e, JSValue value)
{
    auto_value JSValue owned = value;
    buf_add_char(e->out, ',');
    return JS_IsException(owned) ? stop(e, ENCODE_THREW) : encode_text(e, owned, true);
}

/* It takes `value`, which may be an exception. */
static bool encode_owned(struct encoder *e, JSValue value)
{
    auto_value JSValue owned = value;
    return JS_IsException(owned) ? stop(e, ENCODE_THREW) : encode(e, owned);
}

static bool encode_number(struct encoder *e, JSValueConst value)
{
    double number;
    JS_ToFloat64(ctx, &number, value);
    if (!isfinite(number)) {
        open_tag(e->out, TAG_NUMBER);
        return encode_text_argument(e, value) && close_tag(e->out);
    }
    if (number == 0 && signbit(number)) {
        buf_add_str(e->out, "-0.0"); /* Many readers take "-0" for the integer 0. */
        return true;
    }
    if (!encode_text(e, value, false))
        return false;
    /* Bare digits of this size would be a BigInt. From 1e21 on, the text has an exponent. */
    if (fabs(number) >= 0x1p53 && fabs(number) < 1e21 && !has_old_ledger)
        buf_add_str(e->out, ".0");
    return true;
}

static bool encode_bigint(struct encoder *e, JSValueConst value)
{
    auto_text struct span digits = text_of(value);
    if (!digits.data)
        return stop(e, ENCODE_THREW);
    if (!has_room(e, digits.len))
        return false;
    if (value_is_large_integer(digits) && digits.len <= VALUE_MAX_PLAIN_DIGITS && !has_old_ledger) {
        buf_add_span(e->out, digits);
        return true;
    }
    open_tag(e->out, TAG_BIGINT);
    buf_printf(e->out, ",\"%s\"", digits.data);
    return close_tag(e->out);
}

static bool encode_member(struct encoder *e, JSValueConst object, JSAtom atom, bool is_instance)
{
    auto_value JSValue key = JS_AtomToValue(ctx, atom);
    if (JS_IsSymbol(key))
        return refuse(e, "an object with a symbol as a key");
    auto_text struct span name = text_of(key);
    if (!has_room(e, name.len))
        return false;
    JSValue value = JS_GetProperty(ctx, object, atom);
    if (is_instance && JS_IsFunction(ctx, value)) {
        JS_FreeValue(ctx, value);
        return true;
    }
    json_add_separator(e->out);
    if (value_key_resembles_tag(name))
        buf_printf(e->out, "\"$%s\"", name.data);
    else
        json_add_string(e->out, name);
    buf_add_char(e->out, ':');
    return encode_owned(e, value) || prepend_key(e, name);
}

static bool refuse_instance(struct encoder *e, JSValueConst object)
{
    auto_buf struct buf name = { 0 };
    constructor_add_name(&name, object);
    if (span_is(buf_span(&name), "Object") || span_is(buf_span(&name), "Array"))
        return refuse(e, "an object that is not plain");
    buf_printf(&e->problem, "an instance of %.*s",
               SPAN_ARGS(utf8_cut(buf_span(&name), MAX_KEY_BYTES)));
    return stop(e, ENCODE_UNSUPPORTED);
}

/* An instance's functions and symbols are not its data, so they are left out. */
static bool encode_members(struct encoder *e, JSValueConst object, bool is_instance)
{
    auto_keys struct keys keys = { 0 };
    if (!keys_read(&keys, object, JS_GPN_STRING_MASK | (is_instance ? 0 : JS_GPN_SYMBOL_MASK)))
        return stop(e, ENCODE_THREW);
    buf_add_char(e->out, '{');
    for (uint32_t i = 0; i < keys.count; i++)
        if (!encode_member(e, object, keys.items[i].atom, is_instance))
            return false;
    buf_add_char(e->out, '}');
    return true;
}

static bool has_own(JSValueConst object, JSAtom owned_atom)
{
    bool found = JS_GetOwnProperty(ctx, NULL, object, owned_atom) > 0;
    JS_FreeAtom(ctx, owned_atom);
    return found;
}

/* The first index after `hole` that the array has, or else `length`. Keys come in rising order. */
static uint32_t next_present(const struct keys *keys, uint32_t *cursor, uint32_t hole,
                             uint32_t length)
{
    for (; *cursor < keys->count; ++*cursor) {
        auto_value JSValue key = JS_AtomToString(ctx, keys->items[*cursor].atom);
        auto_text struct span name = text_of(key);
        if (name.len == 0 || strspn(name.data, "0123456789") != name.len || name.data[0] == '0')
            continue;
        unsigned long long index = strtoull(name.data, NULL, 10);
        if (index > hole && index < length)
            return (uint32_t)index;
    }
    return length;
}

static bool encode_array(struct encoder *e, JSValueConst array)
{
    uint32_t length, cursor = 0;
    auto_value JSValue count = JS_GetPropertyStr(ctx, array, "length");
    if (JS_ToUint32(ctx, &length, count) < 0)
        return stop(e, ENCODE_THREW);
    auto_keys struct keys keys = { 0 };

    buf_add_char(e->out, '[');
    for (uint32_t i = 0; i < length;) {
        if (i)
            buf_add_char(e->out, ',');
        JSValue item = JS_GetPropertyUint32(ctx, array, i);
        if (!JS_IsUndefined(item) || has_own(array, JS_NewAtomUInt32(ctx, i))) {
            if (!encode_owned(e, item))
                return prepend_index(e, "", i);
            i++;
            continue;
        }
        if (!keys.items && !keys_read(&keys, array, JS_GPN_STRING_MASK))
            return stop(e, ENCODE_THREW);
        uint32_t next = next_present(&keys, &cursor, i, length);
        open_tag(e->out, TAG_HOLES);
        buf_printf(e->out, ",%u]}", next - i);
        i = next;
    }
    buf_add_char(e->out, ']');
    return true;
}

static bool encode_collection(struct encoder *e, JSValueConst collection, enum value_tag tag)
{
    uint32_t count = 0;
    auto_value JSValue items = collection_items(collection, &count);
    if (JS_IsException(items))
        return stop(e, ENCODE_THREW);

    bool has_keys = tag != TAG_SET;
    open_tag(e->out, tag);
    for (uint32_t i = 0; i < count; i++) {
        bool is_key = has_keys && i % 2 == 0;
        buf_add_str(e->out, is_key ? ",[" : ",");
        if (!encode_owned(e, JS_GetPropertyUint32(ctx, items, i)))
            return prepend_index(e, is_key ? ".keys()" : ".values()", has_keys ? i / 2 : i);
        if (has_keys && !is_key)
            buf_add_char(e->out, ']');
    }
    return close_tag(e->out);
}

static bool encode_dict(struct encoder *e, JSValueConst dict)
{
    auto_value JSValue map = dict_to_map(dict);
    return JS_IsException(map) ? stop(e, ENCODE_THREW) : encode_collection(e, map, TAG_DICT);
}

static bool encode_date(struct encoder *e, JSValueConst date)
{
    double time;
    if (JS_ToFloat64(ctx, &time, intrinsic_call(DATE_GET_TIME, date, 0, NULL)) < 0)
        return stop(e, ENCODE_THREW);
    open_tag(e->out, TAG_DATE);
    if (isnan(time))
        buf_add_str(e->out, ",null");
    else if (!encode_text_argument(e, intrinsic_call(DATE_TO_ISO, date, 0, NULL)))
        return false;
    return close_tag(e->out);
}

static bool encode_regexp(struct encoder *e, JSValueConst regexp)
{
    auto_value JSValue flags = intrinsic_call(REGEXP_FLAGS, regexp, 0, NULL);
    if (JS_IsException(flags))
        return stop(e, ENCODE_THREW);
    auto_text struct span letters = text_of(flags);
    if (!regexp_flags_valid(letters))
        return refuse(e, "a RegExp with impossible flags");
    open_tag(e->out, TAG_REGEXP);
    return encode_text_argument(e, intrinsic_call(REGEXP_SOURCE, regexp, 0, NULL)) &&
           encode_text_argument(e, take_value(&flags)) && close_tag(e->out);
}

static bool encode_bytes(struct encoder *e, JSValueConst buffer)
{
    struct span bytes;
    bytes.data = (const char *)JS_GetArrayBuffer(ctx, &bytes.len, buffer);
    if (!bytes.data && JS_HasException(ctx))
        return stop(e, ENCODE_THREW);
    if (!has_room(e, bytes.len))
        return false;
    open_tag(e->out, TAG_BYTES);
    buf_add_str(e->out, ",\"");
    base64_encode(e->out, bytes, BASE64_PADDED);
    buf_add_char(e->out, '"');
    return close_tag(e->out);
}

static JSValue view_buffer(JSValueConst view, size_t type, size_t *offset, size_t *len)
{
    if (type != VIEW_DATA_VIEW)
        return typed_array_buffer(view, offset, len);
    uint32_t view_offset, view_len;
    if (JS_ToUint32(ctx, &view_offset, intrinsic_call(DATA_VIEW_OFFSET, view, 0, NULL)) < 0 ||
        JS_ToUint32(ctx, &view_len, intrinsic_call(DATA_VIEW_LENGTH, view, 0, NULL)) < 0)
        return JS_EXCEPTION;
    *offset = view_offset;
    *len = view_len;
    return intrinsic_call(DATA_VIEW_BUFFER, view, 0, NULL);
}

static bool encode_view(struct encoder *e, JSValueConst view, size_t type)
{
    size_t offset = 0, len = 0;
    open_tag(e->out, TAG_VIEW);
    buf_printf(e->out, ",\"%s\",", view_types[type].name);
    if (!encode_owned(e, view_buffer(view, type, &offset, &len)))
        return false;
    buf_printf(e->out, ",%zu,%zu", offset, len);
    return close_tag(e->out);
}

static bool encode_error(struct encoder *e, JSValueConst error)
{
    static const char *const extras[] = { "cause", "errors" };
    open_tag(e->out, TAG_ERROR);
    if (!encode_text_argument(e, JS_GetPropertyStr(ctx, error, "name")) ||
        !encode_text_argument(e, JS_GetPropertyStr(ctx, error, "message")))
        return false;

    bool any = false;
    for (size_t i = 0; i < ARRAY_LEN(extras); i++) {
        if (!has_own(error, JS_NewAtom(ctx, extras[i])))
            continue;
        buf_printf(e->out, "%s\"%s\":", any ? "," : ",{", extras[i]);
        any = true;
        if (!encode_owned(e, JS_GetPropertyStr(ctx, error, extras[i])))
            return prepend_key(e, span_of(extras[i]));
    }
    if (any)
        buf_add_char(e->out, '}');
    return close_tag(e->out);
}

/* Whether its own properties are all that it holds. -1 if it threw. */
static int instance_is_data(JSValueConst object, JSValueConst prototype)
{
    if (!object_is_ordinary(object))
        return 0;

    /* A built-in that keeps its state out of sight, such as a TextEncoder, has a tag. */
    auto_value JSValue tag = property_by_symbol(object, SYMBOL_TO_STRING_TAG);
    if (!JS_IsUndefined(tag))
        return JS_IsException(tag) ? -1 : 0;

    /* A prototype that is no class's may hold data, which would be lost. */
    return JS_GetOwnProperty(ctx, NULL, prototype, constructor_name);
}

/* An ordinary object, or one whose internal class says nothing about it, such as a proxy. */
static bool encode_by_prototype(struct encoder *e, JSValueConst object, bool is_json_form)
{
    if (is_dict(object))
        return encode_dict(e, object);
    if (JS_IsFunction(ctx, object))
        return refuse(e, "a function");
    int is_array = JS_IsArray(ctx, object);
    if (is_array)
        return is_array < 0 ? stop(e, ENCODE_THREW) : encode_array(e, object);

    auto_value JSValue prototype = JS_GetPrototype(ctx, object);
    auto_value JSValue beyond =
        JS_IsObject(prototype) ? JS_GetPrototype(ctx, prototype) : prototype;
    if (JS_IsException(beyond))
        return stop(e, ENCODE_THREW);
    if (JS_IsNull(beyond))
        return encode_members(e, object, is_json_form);
    if (JS_StrictEq(ctx, beyond, intrinsics[ERROR_PROTOTYPE]))
        return encode_error(e, object);

    int is_data = has_old_ledger ? 0 : instance_is_data(object, prototype);
    if (is_data < 0)
        return stop(e, ENCODE_THREW);
    return is_data ? encode_members(e, object, true) : refuse_instance(e, object);
}

static bool encode_by_kind(struct encoder *e, JSValueConst object, unsigned kind, bool is_json_form)
{
    switch (kind) {
    case OBJECT_OTHER:
        return encode_by_prototype(e, object, is_json_form);
    case OBJECT_ARRAY:
        return encode_array(e, object);
    case OBJECT_ERROR:
        return encode_error(e, object);
    case OBJECT_DATE:
        return encode_date(e, object);
    case OBJECT_REGEXP:
        return encode_regexp(e, object);
    case OBJECT_MAP:
        return encode_collection(e, object, TAG_MAP);
    case OBJECT_SET:
        return encode_collection(e, object, TAG_SET);
    case OBJECT_BYTES:
        return encode_bytes(e, object);
    default:
        return encode_view(e, object, kind - OBJECT_VIEW);
    }
}

/* `is_json_form` says that a toJSON() returned it. */
static bool encode_object(struct encoder *e, JSValueConst object, bool is_json_form)
{
    unsigned kind = object_kind(object);
    if (kind >= OBJECT_BOOLEAN && kind <= OBJECT_BIGINT)
        return encode_owned(e, object_unbox(object, (enum object_kind)kind));
    uint32_t index;
    if (!visit(e, object, &index)) {
        open_tag(e->out, TAG_REF);
        mark(e, index, MARK_REF);
        return close_tag(e->out);
    }
    if (e->depth == e->options.max_depth)
        return refuse(e, "nesting deeper than maxValueDepth");

    mark(e, index, MARK_OPEN);
    e->depth++;
    bool done = encode_by_kind(e, object, kind, is_json_form);
    e->depth--;
    mark(e, index, MARK_CLOSE);
    return done;
}

/*
 * The `toJSON` property that decides how this object crosses, which may be no function at all, or
 * else an exception. Arrays, and built-ins that have a tag of their own, keep their usual form.
 */
static JSValue find_to_json(JSValueConst object)
{
    if (object_kind(object) != OBJECT_OTHER)
        return JS_UNDEFINED;
    auto_value JSValue prototype = JS_GetPrototype(ctx, object);
    if (JS_IsException(prototype))
        return JS_EXCEPTION;
    if (JS_IsObject(prototype) && !JS_StrictEq(ctx, prototype, intrinsics[OBJECT_PROTOTYPE]))
        return JS_GetProperty(ctx, object, to_json_name);

    /* Only its own, so that what a script adds to Object.prototype changes no plain object. */
    JSPropertyDescriptor property;
    int found = JS_GetOwnProperty(ctx, &property, object, to_json_name);
    if (found <= 0)
        return found < 0 ? JS_EXCEPTION : JS_UNDEFINED;
    JSValue method = take_value(&property.value);
    descriptor_free(&property);
    return method;
}

/* As in JSON.stringify(), what a toJSON() returns is not asked for its own. */
static bool encode_json_form(struct encoder *e, JSValueConst object)
{
    auto_value JSValue method = has_old_ledger ? JS_UNDEFINED : find_to_json(object);
    if (JS_IsException(method))
        return stop(e, ENCODE_THREW);
    if (!JS_IsFunction(ctx, method))
        return encode_object(e, object, false);

    auto_value JSValue form = JS_Call(ctx, method, object, 0, NULL);
    if (JS_IsException(form))
        return stop(e, ENCODE_THREW);
    return JS_IsObject(form) ? encode_object(e, form, true) : encode(e, form);
}

static bool encode(struct encoder *e, JSValueConst value)
{
    if (!has_room(e, 1))
        return false;
    if (JS_IsObject(value))
        return encode_json_form(e, value);
    if (JS_IsString(value))
        return encode_text(e, value, true);
    if (JS_IsNumber(value))
        return encode_number(e, value);
    if (JS_IsSymbol(value))
        return refuse(e, "a symbol");
    if (JS_IsBigInt(ctx, value))
        return encode_bigint(e, value);
    if (!JS_IsUndefined(value))
        return encode_text(e, value, false);
    buf_add_str(e->out, VALUE_UNDEFINED);
    return true;
}

void values_install(void)
{
    dict_install();
    to_json_name = JS_NewAtom(ctx, "toJSON");
    constructor_name = JS_NewAtom(ctx, "constructor");
}

enum encode_status value_encode(struct buf *out, JSValueConst value, struct encode_options options)
{
    struct encoder e = { .out = out, .options = options };
    if (encode(&e, value)) {
        if (e.any_shared)
            expand_marks(&e);
        has_room(&e, 0);
    } else if (e.status == ENCODE_UNSUPPORTED) {
        buf_truncate(out, 0);
        buf_printf(out, "%.*s at %s%.*s%s", SPAN_ARGS(buf_span(&e.problem)), options.root,
                   SPAN_ARGS(buf_span(&e.path)), e.path.len > MAX_PATH_BYTES ? "…" : "");
    }

    buf_each(&e.visits, struct visit, visited)
        JS_FreeValue(ctx, visited->object);
    buf_free(&e.visits);
    buf_free(&e.marks);
    buf_free(&e.problem);
    buf_free(&e.path);
    free(e.slots);
    require_memory(!out->failed);
    return e.status;
}
