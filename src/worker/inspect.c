#include "worker/inspect.h"

#include "base/json.h"
#include "base/text.h"
#include "worker/builtin.h"
#include "worker/collection_iterator.h"
#include "worker/failure.h"

enum {
    USUAL_DEPTH = 6,
    MAX_DEPTH = 100,
    MAX_ITEMS = 100
};

struct inspector {
    struct buf *out;
    size_t max_bytes;
    unsigned depth, max_depth, cycle_count;
    struct parent {
        JSValueConst object;
        unsigned cycle; /* Its number, once something inside it has led back to it. */
    } * parents;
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

/* JSON's escapes, in the first kind of quotes that the text does not hold. */
static void add_quoted(struct buf *out, struct span text)
{
    size_t start = out->len;
    json_add_string(out, text);
    if (out->failed || memchr(text.data, '\'', text.len))
        return;
    size_t to = start;
    for (size_t from = start; from < out->len; from++) {
        if (out->data[from] == '\\' && out->data[++from] != '"')
            out->data[to++] = '\\';
        out->data[to++] = out->data[from];
    }
    out->data[start] = out->data[to - 1] = '\'';
    buf_truncate(out, to);
}

static void add_text(struct inspector *in, JSValueConst value, bool quoted)
{
    auto_text struct span text = JS_IsException(value) ? (struct span){ 0 } : text_of(value);
    if (!text.data)
        add_unreadable(in);
    else if (quoted)
        add_quoted(in->out, utf8_cut(text, in->max_bytes + 4));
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

/* With `is_map`, the list has `count` keys, each followed by its value. */
static void add_items(struct inspector *in, JSValueConst list, uint32_t count, bool is_map,
                      char closer)
{
    for (uint32_t i = 0, at = 0; i < MIN(count, (uint32_t)MAX_ITEMS) && !is_full(in); i++) {
        add_separator(in, i);
        add_item(in, list, at++);
        if (is_map) {
            buf_add_str(in->out, " => ");
            add_item(in, list, at++);
        }
    }
    add_closer(in, count, closer);
}

static void add_list(struct inspector *in, JSValueConst list, bool is_typed)
{
    uint32_t count = 0;
    if (!length_read(list, &count))
        discard_exception();
    if (is_typed) {
        constructor_add_name(in->out, list);
        buf_printf(in->out, "(%u) ", count);
    }
    buf_add_char(in->out, '[');
    add_items(in, list, count, false, ']');
}

static void add_iterator(struct inspector *in, JSValueConst iterator)
{
    uint32_t count;
    auto_value JSValue rest = collection_iterator_rest(iterator, &count);
    if (JS_IsException(rest)) {
        add_unreadable(in);
        return;
    }
    buf_printf(in->out, "[%s] {", collection_iterator_name(iterator));
    add_items(in, rest, count, false, '}');
}

static void add_collection(struct inspector *in, JSValueConst collection, bool is_map)
{
    uint32_t count = 0, width = is_map ? 2 : 1;
    auto_value JSValue items = collection_items(collection, &count);
    if (JS_IsException(items))
        discard_exception();
    count /= width;
    constructor_add_name(in->out, collection);
    buf_printf(in->out, "(%u) {", count);
    add_items(in, items, count, is_map, '}');
}

static bool needs_quotes(struct span key)
{
    for (size_t i = 0; i < key.len; i++) {
        char c = ascii_lower(key.data[i]);
        if (!(c >= 'a' && c <= 'z') && c != '_' && !(i && c >= '0' && c <= '9'))
            return true;
    }
    return !key.len;
}

static void add_key(struct inspector *in, JSAtom atom)
{
    auto_value JSValue key = JS_AtomToValue(ctx, atom);
    auto_text struct span text = JS_IsSymbol(key) ? (struct span){ 0 } : text_of(key);
    if (text.data)
        add_text(in, key, needs_quotes(text));
    else
        add_value(in, key);
    buf_add_str(in->out, ": ");
}

static void add_property(struct inspector *in, JSValueConst object, JSAtom atom)
{
    JSPropertyDescriptor property;
    add_key(in, atom);
    if (JS_GetOwnProperty(ctx, &property, object, atom) <= 0) {
        add_unreadable(in);
        return;
    }
    if (property.flags & JS_PROP_GETSET)
        buf_add_str(in->out, JS_IsUndefined(property.getter) ? "[Setter]" : "[Getter]");
    else
        add_value(in, property.value);
    descriptor_free(&property);
}

/* Up to the closing brace. Returns how many there are. */
static uint32_t add_properties(struct inspector *in, JSValueConst object)
{
    auto_keys struct keys keys = { 0 };
    if (!keys_read(&keys, object, JS_GPN_STRING_MASK | JS_GPN_SYMBOL_MASK))
        discard_exception();
    for (uint32_t i = 0; i < MIN(keys.count, (uint32_t)MAX_ITEMS) && !is_full(in); i++) {
        add_separator(in, i);
        add_property(in, object, keys.items[i].atom);
    }
    return keys.count;
}

/* One that is not enumerable, or comes from a getter. */
static void add_named(struct inspector *in, JSValueConst object, const char *name, uint32_t *count)
{
    auto_value JSValue value = JS_GetPropertyStr(ctx, object, name);
    if (JS_IsUndefined(value))
        return;
    add_separator(in, (*count)++);
    buf_printf(in->out, "%s: ", name);
    add_value(in, value);
}

/* A subclass that sets no name of its own is shown by its class, as in Node. */
static void add_heading(struct inspector *in, JSValueConst error)
{
    auto_buf struct buf class = { 0 }, name = { 0 };
    auto_text struct span text = text_of(error);
    if (!text.data) {
        add_unreadable(in);
        return;
    }
    constructor_add_name(&class, error);
    property_add_text(&name, error, "name");
    struct span rest = text, shown = utf8_cut(buf_span(&class), in->max_bytes);
    auto_value JSValue built_in =
        JS_GetPropertyStr(ctx, intrinsics[ERROR_PROTOTYPES], buf_span(&name).data);
    if (JS_IsObject(built_in) && span_starts(text, name.data) &&
        !text_among(shown, "Error Object")) {
        buf_add_span(in->out, shown);
        if (!strstr(buf_span(&class).data, name.data))
            buf_printf(in->out, " [%s]", name.data);
        rest = span_skip(text, strlen(name.data));
    }
    buf_add_span(in->out, utf8_cut(rest, in->max_bytes + 4));
}

static void add_error(struct inspector *in, JSValueConst error)
{
    static const char *const hidden[] = { "cause", "errors" };
    auto_keys struct keys keys = { 0 };
    bool is_nested = in->depth > 1;
    buf_add_str(in->out, is_nested ? "[" : "");
    add_heading(in, error);
    buf_add_str(in->out, is_nested ? "]" : "");
    if (!is_nested)
        failure_add_frames(in->out, error);

    size_t start = in->out->len;
    uint32_t count = 0;
    bool has_shown[ARRAY_LEN(hidden)] = { false };
    buf_add_str(in->out, " {");
    keys_read(&keys, error, JS_GPN_STRING_MASK);
    for (uint32_t i = 0; i < MIN(keys.count, (uint32_t)MAX_ITEMS) && !is_full(in); i++) {
        auto_value JSValue key = JS_AtomToString(ctx, keys.items[i].atom);
        auto_text struct span name = text_of(key);
        for (size_t j = 0; j < ARRAY_LEN(hidden); j++)
            has_shown[j] |= span_is(name, hidden[j]);
        if (text_among(name, "name message stack"))
            continue;
        add_separator(in, count++);
        add_property(in, error, keys.items[i].atom);
    }
    for (size_t i = 0; i < ARRAY_LEN(hidden); i++)
        if (!has_shown[i])
            add_named(in, error, hidden[i], &count);
    if (count)
        buf_add_str(in->out, " }");
    else
        buf_truncate(in->out, start);
}

static void add_function(struct inspector *in, JSValueConst function)
{
    auto_value JSValue name = JS_GetPropertyStr(ctx, function, "name");
    auto_text struct span text = function_source(function);
    auto_text struct span shown = JS_IsString(name) ? text_of(name) : (struct span){ 0 };
    bool is_class = span_starts(text, "class ") || span_starts(text, "class{");
    discard_exception();
    const char *function_label = shown.len ? "Function:" : "Function";
    struct span title = shown.len ? utf8_cut(shown, in->max_bytes) : span_of("(anonymous)");
    buf_printf(in->out, "[%s %.*s]", is_class ? "class" : function_label, SPAN_ARGS(title));
}

static void add_promise(struct inspector *in, JSValueConst promise, int state)
{
    buf_add_str(in->out, state == JS_PROMISE_REJECTED ? "Promise { <rejected> " : "Promise { ");
    auto_value JSValue result = JS_PromiseResult(ctx, promise);
    if (state == JS_PROMISE_PENDING)
        buf_add_str(in->out, "<pending>");
    else
        add_value(in, result);
    buf_add_str(in->out, " }");
}

static void add_instance(struct inspector *in, JSValueConst object)
{
    /* These keep their state behind getters. */
    static const struct {
        const char *class_name, *getters[2];
    } built_ins[] = {
        { "AbortController", { "signal" } },
        { "AbortSignal", { "aborted", "reason" } },
        { "ArrayBuffer", { "byteLength" } },
        { "DataView", { "byteLength", "byteOffset" } },
        { "URL", { "href" } },
    };
    auto_buf struct buf name = { 0 };
    constructor_add_name(&name, object);
    auto_value JSValue tag = property_by_symbol(object, SYMBOL_TO_STRING_TAG);
    auto_text struct span tag_text = JS_IsString(tag) ? text_of(tag) : (struct span){ 0 };
    bool shows_tag = tag_text.len && !span_equal(tag_text, buf_span(&name));
    if (JS_IsException(tag))
        discard_exception();
    if (shows_tag || !span_is(buf_span(&name), "Object"))
        buf_printf(in->out, "%.*s ", SPAN_ARGS(utf8_cut(buf_span(&name), in->max_bytes)));
    if (shows_tag)
        buf_printf(in->out, "[%.*s] ", SPAN_ARGS(utf8_cut(tag_text, in->max_bytes)));
    buf_add_char(in->out, '{');
    uint32_t count = add_properties(in, object);
    bool looks_empty = !count;
    for (size_t i = 0; looks_empty && i < ARRAY_LEN(built_ins); i++)
        for (size_t j = 0; j < 2 && built_ins[i].getters[j]; j++)
            if (span_is(buf_span(&name), built_ins[i].class_name))
                add_named(in, object, built_ins[i].getters[j], &count);
    if (looks_empty && span_is(buf_span(&name), "URLSearchParams")) {
        add_separator(in, count++);
        add_text(in, object, true);
    }
    add_closer(in, count, '}');
}

static void add_by_kind(struct inspector *in, JSValueConst object)
{
    unsigned kind = object_kind(object);
    int promise_state = (int)JS_PromiseState(ctx, object);
    if (kind == OBJECT_ARRAY || kind > OBJECT_VIEW + VIEW_DATA_VIEW) {
        add_list(in, object, kind != OBJECT_ARRAY);
    } else if (kind == OBJECT_MAP || kind == OBJECT_SET) {
        add_collection(in, object, kind == OBJECT_MAP);
    } else if (kind == OBJECT_DATE) {
        auto_value JSValue text = intrinsic_call(DATE_TO_ISO, object, 0, NULL);
        if (JS_IsException(text))
            discard_exception();
        add_text(in, JS_IsException(text) ? object : text, false);
    } else if (kind == OBJECT_REGEXP) {
        add_text(in, object, false);
    } else if (kind == OBJECT_ERROR) {
        add_error(in, object);
    } else if (kind >= OBJECT_BOOLEAN && kind <= OBJECT_BIGINT) {
        auto_value JSValue primitive = object_unbox(object, (enum object_kind)kind);
        buf_add_char(in->out, '[');
        constructor_add_name(in->out, object);
        buf_add_str(in->out, ": ");
        add_value(in, primitive);
        buf_add_char(in->out, ']');
    } else if (collection_iterator_name(object)) {
        add_iterator(in, object);
    } else if (promise_state >= 0) {
        add_promise(in, object, promise_state);
    } else if (JS_IsFunction(ctx, object)) {
        add_function(in, object);
    } else {
        add_instance(in, object);
    }
}

static void mark_cycle(struct buf *out, size_t start, unsigned cycle)
{
    auto_buf struct buf shown = { 0 };
    buf_add_span(&shown, span_skip(buf_span(out), start));
    buf_truncate(out, start);
    buf_printf(out, "<ref *%u> ", cycle);
    buf_add_span(out, buf_span(&shown));
}

static void add_object(struct inspector *in, JSValueConst object)
{
    for (struct parent *parent = in->parents; parent < in->parents + in->depth; parent++) {
        if (JS_StrictEq(ctx, parent->object, object)) {
            if (!parent->cycle)
                parent->cycle = ++in->cycle_count;
            buf_printf(in->out, "[Circular *%u]", parent->cycle);
            return;
        }
    }
    if (in->depth == in->max_depth) {
        buf_add_char(in->out, '[');
        constructor_add_name(in->out, object);
        buf_add_char(in->out, ']');
        return;
    }
    size_t start = in->out->len;
    in->parents[in->depth++] = (struct parent){ object };
    add_by_kind(in, object);
    if (in->parents[--in->depth].cycle)
        mark_cycle(in->out, start, in->parents[in->depth].cycle);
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
        add_text(in, value, JS_IsString(value));
        if (JS_IsBigInt(ctx, value))
            buf_add_char(in->out, 'n');
    }
}

void inspect_levels(struct buf *out, JSValueConst value, size_t max_bytes, double levels)
{
    struct parent parents[MAX_DEPTH];
    unsigned max_depth = levels >= 1 ? (unsigned)MIN(levels, (double)MAX_DEPTH) : 0;
    add_value(&(struct inspector){ out, max_bytes, .max_depth = max_depth, .parents = parents },
              value);
}

void inspect_quoted(struct buf *out, JSValueConst value, size_t max_bytes)
{
    inspect_levels(out, value, max_bytes, USUAL_DEPTH);
}

void inspect(struct buf *out, JSValueConst value, size_t max_bytes)
{
    if (JS_IsString(value))
        add_text(&(struct inspector){ .out = out, .max_bytes = max_bytes }, value, false);
    else
        inspect_quoted(out, value, max_bytes);
}
