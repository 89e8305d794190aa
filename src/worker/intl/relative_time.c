/* Intl.RelativeTimeFormat. */
#include "base/text.h"
#include "worker/intl/parts.h"
#include "worker/intl/service.h"

#include <math.h>
#include <unicode/ureldatefmt.h>

struct relative_time {
    struct intl_service service;
    const struct choice *style, *numeric;
    URelativeDateTimeFormatter *formatter;
    UFormattedRelativeDateTime *result;
};

static const struct choice styles[] = { { "long", .value = UDAT_STYLE_LONG },
                                        { "short", .value = UDAT_STYLE_SHORT },
                                        { "narrow", .value = UDAT_STYLE_NARROW },
                                        { 0 } };
static const struct choice numerics[] = { { "always" }, { "auto" }, { 0 } };
static const struct choice units[] = {
    { "second", .value = UDAT_REL_UNIT_SECOND },
    { "minute", .value = UDAT_REL_UNIT_MINUTE },
    { "hour", .value = UDAT_REL_UNIT_HOUR },
    { "day", .value = UDAT_REL_UNIT_DAY },
    { "week", .value = UDAT_REL_UNIT_WEEK },
    { "month", .value = UDAT_REL_UNIT_MONTH },
    { "quarter", .value = UDAT_REL_UNIT_QUARTER },
    { "year", .value = UDAT_REL_UNIT_YEAR },
    { 0 },
};

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    struct relative_time *it = (struct relative_time *)service;
    locale_read_matcher(options);
    locale_read_keyword(&service->locale, NUMBERING_SYSTEM, options);
    it->style = option_choice(options, "style", styles, styles);
    it->numeric = option_choice(options, "numeric", numerics, numerics);
}

static bool open_formatter(struct intl_service *service, UErrorCode *status)
{
    struct relative_time *it = (struct relative_time *)service;
    struct locale_id id = locale_id(&service->locale);
    UNumberFormat *numbers = unum_open(UNUM_DECIMAL, NULL, 0, id.text, NULL, status);
    if (U_FAILURE(*status))
        return true;
    unum_setAttribute(numbers, UNUM_MINIMUM_GROUPING_DIGITS, UNUM_MINIMUM_GROUPING_DIGITS_AUTO);
    it->formatter =
        ureldatefmt_open(id.text, numbers, (UDateRelativeDateTimeFormatterStyle)it->style->value,
                         UDISPCTX_CAPITALIZATION_NONE, status);
    it->result = ureldatefmt_openResult(status);
    return true;
}

static void close_formatter(struct intl_service *service)
{
    struct relative_time *it = (struct relative_time *)service;
    ureldatefmt_close(it->formatter);
    ureldatefmt_closeResult(it->result);
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    const struct relative_time *it = (const struct relative_time *)service;
    resolved_add_choice(out, "style", it->style);
    resolved_add_choice(out, "numeric", it->numeric);
    locale_add_numbering_system(&service->locale, out);
}

static JSValue format(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                      int as_parts)
{
    UErrorCode status = U_ZERO_ERROR;
    struct relative_time *it = service_of(self, &relative_time_type);
    double count;
    if (!it || JS_ToFloat64(context, &count, argv[0]) < 0)
        return JS_EXCEPTION;
    auto_text struct span name = text_of(argv[1]);
    if (!name.data)
        return JS_EXCEPTION;
    bool is_plural = name.len && name.data[name.len - 1] == 's';
    const struct choice *unit =
        choice_named(units, (struct span){ name.data, name.len - is_plural });
    if (!isfinite(count))
        return JS_ThrowRangeError(context, "a relative time must be a finite number");
    if (!unit)
        return JS_ThrowRangeError(context, "\"%.*s\" is not a unit of time, such as \"day\"",
                                  SPAN_ARGS(utf8_cut(name, 40)));
    (choice_is(it->numeric, "auto") ? ureldatefmt_formatToResult
                                    : ureldatefmt_formatNumericToResult)(
        it->formatter, count, (URelativeDateTimeUnit)unit->value, it->result, &status);
    return formatted_from_value(&(struct formatted){ as_parts, .unit = unit->name },
                                ureldatefmt_resultAsValue(it->result, &status), &status);
}

static const JSCFunctionListEntry methods[] = {
    JS_CFUNC_MAGIC_DEF("format", 2, format, false),
    JS_CFUNC_MAGIC_DEF("formatToParts", 2, format, true),
    TAG_DEF("Intl.RelativeTimeFormat"),
};

const struct service_type relative_time_type = {
    "RelativeTimeFormat",     sizeof(struct relative_time), .keywords = 1U << NUMBERING_SYSTEM,
    .takes_primitives = true, .read = read_settings,        .open = open_formatter,
    .close = close_formatter, .describe = describe,         SERVICE_METHODS(methods),
};
