#include "worker/inspect.h"

#include "base/json.h"
#include "base/text.h"
#include "worker/failure.h"

enum {
    MAX_DEPTH = 6,
    MAX_ITEMS = 100
};

struct inspector {
    struct buf *out;
    size_t max_bytes;
    unsigned depth;
    JSValueConst parents[MAX_DEPTH];
};

static void add_value(struct inspector *in, JSValueConst value);

static bool is_full(const struct inspector *in)
{
    return in->out->len > in->max_bytes || in->out->failed;
}

static void add_unreadable(struct inspector *in)
{
    discard_exception();
    buf_add_str(in->out, "[unreadable]");
}

static void add_text(struct inspector *in, JSValueConst value, bool quoted)
{
    auto_text struct span text = JS_IsException(value) ? (struct span){ 0 } : text_of(value);
    if (!text.data)
        add_unreadable(in);
    else if (quoted)
        json_add_string(in->out, utf8_cut(text, in->max_bytes + 4));
    else
        buf_add_span(in->out, utf8_cut(text, in->max_bytes + 4));
}

static void add_separator(struct inspector *in, uint32_t index)
{
    buf_add_str(in->out, index ? ", " : " ");
}

static void add_closer(struct inspector *in, uint32_t count, char closer)
{
    if (count > MAX_ITEMS)
        buf_printf(in->out, ", ... %u more", count - MAX_ITEMS);
    buf_printf(in->out, "%s%c", count ? " " : "", closer);
}

static void add_item(struct inspector *in, JSValueConst list, uint32_t index)
{
    auto_value JSValue item = JS_GetPropertyUint32(ctx, list, index);
    add_value(in, item);
}

static void add_list(struct inspector *in, JSValueConst list)
{
    uint32_t count = 0;
    auto_value JSValue length = JS_GetPropertyStr(ctx, list, "length");
    if (JS_ToUint32(ctx, &count, length) < 0)
        discard_exception();
    buf_add_char(in->out, '[');
    for (uint32_t i = 0; i < MIN(count, (uint32_t)MAX_ITEMS) && !is_full(in); i++) {
        add_separator(in, i);
        add_item(in, list, i);
    }
    add_closer(in, count, ']');
}

static void add_collection(struct inspector *in, JSValueConst collection, bool is_map)
{
    uint32_t count = 0, width = is_map ? 2 : 1;
    auto_value JSValue items = collection_items(collection, &count);
    if (JS_IsException(items))
        discard_exception();
    count /= width;
    buf_printf(in->out, "%s(%u) {", is_map ? "Map" : "Set", count);
    for (uint32_t i = 0; i < MIN(count, (uint32_t)MAX_ITEMS) && !is_full(in); i++) {
        add_separator(in, i);
        add_item(in, items, i * width);
        if (is_map) {
            buf_add_str(in->out, " => ");
            add_item(in, items, i * width + 1);
        }
    }
    add_closer(in, count, '}');
}

static void add_property(struct inspector *in, JSValueConst object, JSAtom atom)
{
    auto_value JSValue key = JS_AtomToString(ctx, atom);
    add_text(in, key, false);
    buf_add_str(in->out, ": ");

    JSPropertyDescriptor property;
    if (JS_GetOwnProperty(ctx, &property, object, atom) <= 0) {
        add_unreadable(in);
        return;
    }
    if (property.flags & JS_PROP_GETSET)
        buf_add_str(in->out, "[Getter]");
    else
        add_value(in, property.value);
    JS_FreeValue(ctx, property.value);
    JS_FreeValue(ctx, property.getter);
    JS_FreeValue(ctx, property.setter);
}

static void add_class_name(struct inspector *in, JSValueConst object)
{
    size_t start = in->out->len;
    constructor_add_name(in->out, object);
    if (span_is(span_skip(buf_span(in->out), start), "Object"))
        buf_truncate(in->out, start);
    else
        buf_add_char(in->out, ' ');
}

static void add_properties(struct inspector *in, JSValueConst object)
{
    auto_keys struct keys keys = { 0 };
    if (!keys_read(&keys, object, JS_GPN_STRING_MASK))
        discard_exception();
    add_class_name(in, object);
    buf_add_char(in->out, '{');
    for (uint32_t i = 0; i < MIN(keys.count, (uint32_t)MAX_ITEMS) && !is_full(in); i++) {
        add_separator(in, i);
        add_property(in, object, keys.items[i].atom);
    }
    add_closer(in, keys.count, '}');
}

static void add_by_kind(struct inspector *in, JSValueConst object)
{
    unsigned kind = object_kind(object);
    if (kind == OBJECT_ARRAY) {
        add_list(in, object);
    } else if (kind > OBJECT_VIEW + VIEW_DATA_VIEW) {
        add_class_name(in, object);
        add_list(in, object);
    } else if (kind == OBJECT_MAP || kind == OBJECT_SET) {
        add_collection(in, object, kind == OBJECT_MAP);
    } else if (kind == OBJECT_DATE) {
        auto_value JSValue text = intrinsic_call(DATE_TO_ISO, object, 0, NULL);
        if (JS_IsException(text))
            discard_exception();
        add_text(in, JS_IsException(text) ? object : text, false);
    } else if (kind == OBJECT_REGEXP || kind == OBJECT_ERROR) {
        add_text(in, object, false);
        if (kind == OBJECT_ERROR && in->depth == 1)
            failure_add_frames(in->out, object);
    } else if (JS_IsFunction(ctx, object)) {
        auto_value JSValue name = JS_GetPropertyStr(ctx, object, "name");
        buf_add_str(in->out, "[Function ");
        if (!JS_IsObject(name))
            add_text(in, name, false);
        buf_add_char(in->out, ']');
    } else {
        add_properties(in, object);
    }
}

static void add_object(struct inspector *in, JSValueConst object)
{
    for (unsigned i = 0; i < in->depth; i++) {
        if (JS_StrictEq(ctx, in->parents[i], object)) {
            buf_add_str(in->out, "[Circular]");
            return;
        }
    }
    if (in->depth == MAX_DEPTH) {
        buf_add_str(in->out, object_kind(object) == OBJECT_ARRAY ? "[Array]" : "[Object]");
        return;
    }
    in->parents[in->depth++] = object;
    add_by_kind(in, object);
    in->depth--;
}

static void add_value(struct inspector *in, JSValueConst value)
{
    if (JS_IsObject(value)) {
        add_object(in, value);
    } else if (JS_IsSymbol(value)) {
        buf_add_str(in->out, "Symbol(");
        property_add_text(in->out, value, "description");
        buf_add_char(in->out, ')');
    } else if (JS_SameValue(ctx, value, JS_NewFloat64(ctx, -0.0))) {
        buf_add_str(in->out, "-0");
    } else {
        add_text(in, value, in->depth && JS_IsString(value));
        if (JS_IsBigInt(ctx, value))
            buf_add_char(in->out, 'n');
    }
}

void inspect(struct buf *out, JSValueConst value, size_t max_bytes)
{
    add_value(&(struct inspector){ .out = out, .max_bytes = max_bytes }, value);
}
