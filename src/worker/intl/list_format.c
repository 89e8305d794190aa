#include "worker/channel.h"
#include "worker/intl/parts.h"
#include "worker/intl/service.h"

#include <unicode/ulistformatter.h>

struct list_format {
    struct intl_service service;
    const struct choice *type, *style;
    UListFormatter *formatter;
};

static const struct choice types[] = { { "conjunction", .value = ULISTFMT_TYPE_AND },
                                       { "disjunction", .value = ULISTFMT_TYPE_OR },
                                       { "unit", .value = ULISTFMT_TYPE_UNITS },
                                       { 0 } };
static const struct choice styles[] = { { "long", .value = ULISTFMT_WIDTH_WIDE },
                                        { "short", .value = ULISTFMT_WIDTH_SHORT },
                                        { "narrow", .value = ULISTFMT_WIDTH_NARROW },
                                        { 0 } };

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    struct list_format *it = (struct list_format *)service;
    locale_read_matcher(options);
    it->type = option_choice(options, "type", types, types);
    it->style = option_choice(options, "style", styles, styles);
}

static bool open_formatter(struct intl_service *service, UErrorCode *status)
{
    struct list_format *it = (struct list_format *)service;
    it->formatter =
        ulistfmt_openForType(locale_id(&service->locale).text, (UListFormatterType)it->type->value,
                             (UListFormatterWidth)it->style->value, status);
    return true;
}

static void close_formatter(struct intl_service *service)
{
    ulistfmt_close(((struct list_format *)service)->formatter);
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    const struct list_format *it = (const struct list_format *)service;
    resolved_add_choice(out, "type", it->type);
    resolved_add_choice(out, "style", it->style);
}

/* The items of a list, in the form that ICU takes. */
struct items {
    struct buf texts, lens;
};

static void items_free(struct items *items)
{
    buf_each(&items->texts, UChar *, text)
        js_free(ctx, *text);
    buf_free(&items->texts);
    buf_free(&items->lens);
}

static bool add_item(JSValueConst value, void *data)
{
    struct items *items = data;
    if (!JS_IsString(value))
        return JS_ThrowTypeError(ctx, "a list can hold only strings"), false;
    struct wide text = wide_of(value);
    buf_add(&items->texts, &text.data, sizeof(UChar *));
    buf_add(&items->lens, &text.len, sizeof(text.len));
    require_memory(!items->texts.failed && !items->lens.failed);
    return true;
}

static JSValue format(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                      int as_parts)
{
    UErrorCode status = U_ZERO_ERROR;
    const struct list_format *it = service_of(self, &list_format_type);
    auto_with(items_free) struct items items = { 0 };
    if (!it || (!JS_IsUndefined(argv[0]) && !iterate(argv[0], add_item, &items)))
        return JS_EXCEPTION;
    UFormattedList *list = ulistfmt_openResult(&status);
    ulistfmt_formatStringsToResult(it->formatter, buf_items(&items.texts, const UChar *),
                                   buf_items(&items.lens, int32_t),
                                   (int32_t)buf_count(&items.lens, int32_t), list, &status);
    JSValue result = formatted_from_value(&(struct formatted){ as_parts },
                                          ulistfmt_resultAsValue(list, &status), &status);
    ulistfmt_closeResult(list);
    return result;
}

static const JSCFunctionListEntry methods[] = {
    JS_CFUNC_MAGIC_DEF("format", 1, format, false),
    JS_CFUNC_MAGIC_DEF("formatToParts", 1, format, true),
    TAG_DEF("Intl.ListFormat"),
};

const struct service_type list_format_type = {
    "ListFormat",
    sizeof(struct list_format),
    .read = read_settings,
    .open = open_formatter,
    .close = close_formatter,
    .describe = describe,
    SERVICE_METHODS(methods),
};
