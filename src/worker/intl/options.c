#include "worker/intl/options.h"

#include "base/text.h"

enum {
    MAX_SHOWN_BYTES = 40
};

const struct choice *choice_named(const struct choice *list, struct span name)
{
    for (; list->name; list++)
        if (span_is(name, list->name))
            return list;
    return NULL;
}

void options_begin(struct intl_options *options, bool takes_primitives)
{
    JSValueConst given = options->object;
    if (takes_primitives ? JS_IsNull(given) : !JS_IsObject(given) && !JS_IsUndefined(given))
        options_refuse(options, JS_ThrowTypeError, "options must be an object");
}

void options_end(struct intl_options *options)
{
    auto_keys struct keys keys = { 0 };
    /* The standard has no such step, so it is left out where a proxy would see it. */
    if (options->failed || !object_is_ordinary(options->object) ||
        (options->failed = !keys_read(&keys, options->object, JS_GPN_STRING_MASK)))
        return;
    for (uint32_t i = 0; i < keys.count; i++) {
        auto_value JSValue key = JS_AtomToString(ctx, keys.items[i].atom);
        auto_text struct span text = text_of(key);
        for (const char **name = options->absent; name < options->absent + options->absent_count;
             name++)
            if (span_is_caseless(text, *name) && !span_is(text, *name))
                options_refuse(options, JS_ThrowRangeError, "%s is not an option. Did you mean %s?",
                               text.data, *name);
    }
}

JSValue option_value(struct intl_options *options, const char *name)
{
    if (options->failed || JS_IsUndefined(options->object))
        return JS_UNDEFINED;
    JSValue value = JS_GetPropertyStr(ctx, options->object, name);
    options->failed = JS_IsException(value);
    if (JS_IsUndefined(value) && options->absent_count < ARRAY_LEN(options->absent))
        options->absent[options->absent_count++] = name;
    return options->failed ? JS_UNDEFINED : value;
}

struct span option_text(struct intl_options *options, const char *name)
{
    auto_value JSValue value = option_value(options, name);
    if (JS_IsUndefined(value))
        return (struct span){ 0 };
    struct span text = text_of(value);
    options->failed = !text.data;
    return text;
}

const struct choice *option_choice(struct intl_options *options, const char *name,
                                   const struct choice *list, const struct choice *fallback)
{
    auto_text struct span text = option_text(options, name);
    const struct choice *choice = text.data ? choice_named(list, text) : fallback;
    if (choice || !text.data)
        return choice;
    auto_buf struct buf names = { 0 };
    for (choice = list; choice->name; choice++)
        buf_printf(&names, "%s%s", names.len ? ", " : "", choice->name);
    options_refuse(options, JS_ThrowRangeError, "%s cannot be \"%.*s\": it is one of %s", name,
                   SPAN_ARGS(utf8_cut(text, MAX_SHOWN_BYTES)), buf_span(&names).data);
    return fallback;
}

int option_flag(struct intl_options *options, const char *name)
{
    auto_value JSValue value = option_value(options, name);
    return JS_IsUndefined(value) ? UNSET : JS_ToBool(ctx, value);
}

int option_to_number(struct intl_options *options, const char *name, JSValueConst value, int min,
                     int max)
{
    double number;
    if (options->failed || JS_IsUndefined(value) ||
        (options->failed = JS_ToFloat64(ctx, &number, value) < 0))
        return UNSET;
    if (number >= min && number <= max)
        return (int)number;
    options_refuse(options, JS_ThrowRangeError, "%s must be from %d to %d", name, min, max);
    return UNSET;
}

int option_number(struct intl_options *options, const char *name, int min, int max)
{
    auto_value JSValue value = option_value(options, name);
    return option_to_number(options, name, value, min, max);
}

void resolved_add_text(JSValueConst out, const char *name, const char *text)
{
    if (text && text[0])
        define_plain(out, name, JS_NewString(ctx, text));
}

void resolved_add_choice(JSValueConst out, const char *name, const struct choice *choice)
{
    resolved_add_text(out, name, choice ? choice->name : NULL);
}

void resolved_add_number(JSValueConst out, const char *name, int number)
{
    if (number != UNSET)
        define_plain(out, name, JS_NewInt32(ctx, number));
}
