/* Intl.DateTimeFormat. */
#include "base/text.h"
#include "worker/clock.h"
#include "worker/intl/date_pattern.h"
#include "worker/intl/parts.h"
#include "worker/intl/service.h"
#include "worker/intl/zone.h"

#include <math.h>
#include <stdio.h>
#include <unicode/udat.h>
#include <unicode/udateintervalformat.h>
#include <unicode/udatpg.h>

#define LATEST_MS 8.64e15

struct date_format {
    struct intl_service service;
    struct zone zone;
    struct date_options requested;
    int has_12_hours;
    UDateFormat *format;
    UDateIntervalFormat *ranges; /* Opened on first use. */
};

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    struct date_format *it = (struct date_format *)service;
    struct locale *locale = &service->locale;
    locale_read_matcher(options);
    locale_read_keyword(locale, CALENDAR, options);
    locale_read_keyword(locale, NUMBERING_SYSTEM, options);
    it->has_12_hours = option_flag(options, "hour12");
    const struct choice *cycle = option_choice(options, "hourCycle", hour_cycles, NULL);
    if (it->has_12_hours != UNSET)
        memset(locale->in_tag[HOUR_CYCLE], 0, KEYWORD_SIZE);
    else if (cycle)
        snprintf(locale->in_options[HOUR_CYCLE], KEYWORD_SIZE, "%s", cycle->name);

    auto_text struct span zone = option_text(options, "timeZone");
    it->zone = default_zone;
    if (zone.data && !zone_find(zone, &it->zone))
        options_refuse(options, JS_ThrowRangeError, "Invalid time zone specified: %.*s",
                       SPAN_ARGS(utf8_cut(zone, 80)));
    date_options_read(&it->requested, options, (enum date_purpose)purpose);
}

static const struct choice *wanted_cycle(const struct date_format *it)
{
    const struct locale *locale = &it->service.locale;
    if (it->has_12_hours == UNSET)
        return choice_named(hour_cycles, span_of(locale_keyword(locale, HOUR_CYCLE)));
    if (!it->has_12_hours)
        return choice_named(hour_cycles, span_of("h23"));
    /* In CLDR, only Japan's day of twelve hours starts at zero. */
    bool is_japanese = text_among(span_of(locale->base), "ja ja-JP");
    return choice_named(hour_cycles, span_of(is_japanese ? "h11" : "h12"));
}

static bool open_format(struct intl_service *service, UErrorCode *status)
{
    struct date_format *it = (struct date_format *)service;
    struct locale_id id = locale_id(&service->locale);
    it->format = date_pattern_open(&it->requested, wanted_cycle(it), id.text, status);
    UCalendar *calendar = zone_open_calendar(&it->zone, id.text, status);
    if (U_SUCCESS(*status))
        udat_setCalendar(it->format, calendar);
    ucal_close(calendar);
    return true;
}

static void close_format(struct intl_service *service)
{
    struct date_format *it = (struct date_format *)service;
    if (it->format)
        udat_close(it->format);
    udtitvfmt_close(it->ranges);
}

static void read_pattern(const struct date_format *it, struct icu_text *out)
{
    out->len = udat_toPattern(it->format, false, out->data, SHORT_TEXT_UNITS,
                              &(UErrorCode){ U_ZERO_ERROR });
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    const struct date_format *it = (const struct date_format *)service;
    struct icu_text pattern;
    read_pattern(it, &pattern);
    const char *calendar =
        ucal_getType(udat_getCalendar(it->format), &(UErrorCode){ U_ZERO_ERROR });
    const char *wanted = locale_keyword(&service->locale, CALENDAR);
    resolved_add_text(out, "calendar", *wanted ? wanted : uloc_toUnicodeLocaleType("ca", calendar));
    locale_add_numbering_system(&service->locale, out);
    resolved_add_text(out, "timeZone", it->zone.name);
    const struct choice *cycle = date_pattern_cycle(&pattern);
    resolved_add_choice(out, "hourCycle", cycle);
    if (cycle)
        define_plain(out, "hour12",
                     JS_NewBool(ctx, choice_is(cycle, "h11") || choice_is(cycle, "h12")));
    date_pattern_describe(&it->requested, &pattern, out);
}

static bool clip_time(double *ms)
{
    *ms = trunc(*ms);
    return fabs(*ms) <= LATEST_MS || (JS_ThrowRangeError(ctx, "Invalid time value"), false);
}

static JSValue write_time(const struct date_format *it, double ms, struct formatted formatted)
{
    UErrorCode status = U_ZERO_ERROR;
    struct icu_text text;
    UFieldPositionIterator *fields = formatted.as_parts ? ufieldpositer_open(&status) : NULL;
    text.len = udat_formatForFields(it->format, ms, text.data, SHORT_TEXT_UNITS, fields, &status);
    for (int32_t id, start, end;
         U_SUCCESS(status) && fields && (id = ufieldpositer_next(fields, &start, &end)) >= 0;)
        formatted_add_field(&formatted, UFIELD_CATEGORY_DATE, id, start, end);
    ufieldpositer_close(fields);
    formatted.is_date = true;
    return icu_check(status) ? formatted_from_text(&formatted, text.data, text.len) : JS_EXCEPTION;
}

static JSValue write_value(const struct date_format *it, JSValueConst value, bool as_parts)
{
    double ms = it && JS_IsUndefined(value) ? (double)clock_read_us() / 1000 : 0;
    if (!it || (!JS_IsUndefined(value) && JS_ToFloat64(ctx, &ms, value) < 0) || !clip_time(&ms))
        return JS_EXCEPTION;
    return write_time(it, ms, (struct formatted){ as_parts });
}

static JSValue format(struct intl_service *service, JSValueConst *argv)
{
    return write_value((struct date_format *)service, argv[0], false);
}

static JSValue format_to_parts(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    return write_value(service_of(self, &date_format_type), argv[0], true);
}

static void open_ranges(struct date_format *it, UErrorCode *status)
{
    struct locale_id id = locale_id(&it->service.locale);
    struct icu_text pattern, skeleton, zone;
    read_pattern(it, &pattern);
    const struct choice *cycle = date_pattern_cycle(&pattern);
    if (cycle)
        uloc_setKeywordValue("hours", cycle->name, id.text, sizeof(id.text), status);
    skeleton.len = udatpg_getSkeleton(NULL, pattern.data, pattern.len, skeleton.data,
                                      SHORT_TEXT_UNITS, status);
    zone_spell_for_icu(&it->zone, &zone);
    it->ranges = udtitvfmt_open(id.text, skeleton.data, skeleton.len, zone.data, zone.len, status);
}

/* If they differ in no field that is shown, ICU marks no ends. */
static bool has_two_ends(const UFormattedValue *value, UErrorCode *status)
{
    UConstrainedFieldPosition *at = ucfpos_open(status);
    ucfpos_constrainCategory(at, UFIELD_CATEGORY_DATE_INTERVAL_SPAN, status);
    bool has = ufmtval_nextPosition(value, at, status);
    ucfpos_close(at);
    return has;
}

static JSValue format_range(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int as_parts)
{
    UErrorCode status = U_ZERO_ERROR;
    struct date_format *it = service_of(self, &date_format_type);
    double ms[2];
    if (it && (JS_IsUndefined(argv[0]) || JS_IsUndefined(argv[1])))
        return JS_ThrowTypeError(context, "a range needs a start and an end");
    if (!it || JS_ToFloat64(context, &ms[0], argv[0]) < 0 ||
        JS_ToFloat64(context, &ms[1], argv[1]) < 0 || !clip_time(&ms[0]) || !clip_time(&ms[1]))
        return JS_EXCEPTION;
    if (!it->ranges)
        open_ranges(it, &status);

    UCalendar *ends[2];
    for (size_t i = 0; i < ARRAY_LEN(ends); i++)
        if ((ends[i] = ucal_clone(udat_getCalendar(it->format), &status)))
            ucal_setMillis(ends[i], ms[i], &status);
    UFormattedDateInterval *interval = udtitvfmt_openResult(&status);
    udtitvfmt_formatCalendarToResult(it->ranges, ends[0], ends[1], interval, &status);
    const UFormattedValue *value = udtitvfmt_resultAsValue(interval, &status);
    struct formatted formatted = { as_parts, .is_range = true, .is_date = true };
    JSValue result = U_FAILURE(status) || has_two_ends(value, &status)
                         ? formatted_from_value(&formatted, value, &status)
                         : write_time(it, ms[0], formatted);
    udtitvfmt_closeResult(interval);
    ucal_close(ends[0]);
    ucal_close(ends[1]);
    return result;
}

static const JSCFunctionListEntry methods[] = {
    JS_CFUNC_DEF("formatToParts", 1, format_to_parts),
    JS_CFUNC_MAGIC_DEF("formatRange", 2, format_range, false),
    JS_CFUNC_MAGIC_DEF("formatRangeToParts", 2, format_range, true),
    TAG_DEF("Intl.DateTimeFormat"),
};

const struct service_type date_format_type = {
    "DateTimeFormat",
    sizeof(struct date_format),
    .keywords = 1U << CALENDAR | 1U << HOUR_CYCLE | 1U << NUMBERING_SYSTEM,
    .is_callable = true,
    .takes_primitives = true,
    .read = read_settings,
    .open = open_format,
    .close = close_format,
    .describe = describe,
    .bound_name = "format",
    .bound_parameter_count = 1,
    .bound = format,
    SERVICE_METHODS(methods),
};
