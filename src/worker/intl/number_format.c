#include "base/text.h"
#include "worker/intl/digits.h"
#include "worker/intl/intl.h"
#include "worker/intl/number_writer.h"
#include "worker/intl/parts.h"
#include "worker/intl/service.h"

#include <math.h>
#include <unicode/ucurr.h>

#define PER "-per-"

struct number_format {
    struct intl_service service;
    const struct choice *style, *currency_display, *currency_sign, *unit_display, *grouping, *sign;
    char currency[4], unit[48];
    struct digits digits;
    struct number_writer writer;
};

const char number_units[] =
    "acre bit byte celsius centimeter day degree fahrenheit fluid-ounce foot gallon gigabit "
    "gigabyte gram hectare hour inch kilobit kilobyte kilogram kilometer liter megabit megabyte "
    "meter microsecond mile mile-scandinavian milliliter millimeter millisecond minute month "
    "nanosecond ounce percent petabyte pound second stone terabit terabyte week yard year";

static const struct choice styles[] = { { "decimal", "" },
                                        { "percent", "percent scale/100" },
                                        { "currency", "currency/" },
                                        { "unit", "unit/" },
                                        { 0 } };
static const struct choice currency_displays[] = { { "symbol", "short" },
                                                   { "narrowSymbol", "narrow" },
                                                   { "code", "iso-code" },
                                                   { "name", "full-name" },
                                                   { 0 } };
static const struct choice currency_signs[] = { { "standard", "" },
                                                { "accounting", "-accounting" },
                                                { 0 } };
static const struct choice unit_displays[] = {
    { "short", "short" }, { "narrow", "narrow" }, { "long", "full-name" }, { 0 }
};
static const struct choice groupings[] = {
    { "auto", "auto" }, { "min2", "min2" }, { "always", "on-aligned" }, { 0 }
};
static const struct choice signs[] = {
    { "auto", "-auto" },         { "never", "-never" },
    { "always", "-always" },     { "exceptZero", "-except-zero" },
    { "negative", "-negative" }, { 0 },
};

static void read_currency(struct number_format *it, struct intl_options *options)
{
    auto_text struct span code = option_text(options, "currency");
    bool counts = choice_is(it->style, "currency");
    if (!code.data && counts)
        options_refuse(options, JS_ThrowTypeError,
                       "Currency code is required with currency style.");
    if (code.data && !subtag_is(code, LETTERS, 3, 3))
        options_refuse(options, JS_ThrowRangeError, "Invalid currency code : %.*s",
                       SPAN_ARGS(utf8_cut(code, 40)));
    const struct choice *display =
        option_choice(options, "currencyDisplay", currency_displays, currency_displays);
    const struct choice *sign =
        option_choice(options, "currencySign", currency_signs, currency_signs);
    if (!counts || !code.data || options->failed)
        return;
    for (size_t i = 0; i < code.len; i++)
        it->currency[i] = (char)(ascii_lower(code.data[i]) - 'a' + 'A');
    it->currency_display = display;
    it->currency_sign = sign;
}

static bool is_unit(struct span name)
{
    const char *per = memmem(name.data, name.len, PER, strlen(PER));
    size_t first_len = per ? (size_t)(per - name.data) : name.len;
    return text_among((struct span){ name.data, first_len }, number_units) &&
           (!per || text_among(span_skip(name, first_len + strlen(PER)), number_units));
}

static void read_unit(struct number_format *it, struct intl_options *options)
{
    auto_text struct span name = option_text(options, "unit");
    bool counts = choice_is(it->style, "unit");
    if (!name.data && counts)
        options_refuse(options, JS_ThrowTypeError, "Unit is required with unit style.");
    if (name.data && !is_unit(name))
        options_refuse(
            options, JS_ThrowRangeError,
            "unit \"%.*s\" is not supported: Intl.supportedValuesOf(\"unit\") lists them",
            SPAN_ARGS(utf8_cut(name, 40)));
    const struct choice *display =
        option_choice(options, "unitDisplay", unit_displays, unit_displays);
    if (!counts || !name.data || options->failed)
        return;
    memcpy(it->unit, name.data, name.len);
    it->unit_display = display;
}

/* NULL for none. */
static const struct choice *read_grouping(struct intl_options *options, bool is_compact)
{
    const struct choice *usual = choice_named(groupings, span_of(is_compact ? "min2" : "auto"));
    auto_value JSValue value = option_value(options, "useGrouping");
    if (JS_IsUndefined(value))
        return usual;
    if (!JS_ToBool(ctx, value))
        return NULL;
    auto_text struct span text = text_of(value);
    if ((options->failed = !text.data))
        return NULL;
    const struct choice *named =
        choice_named(groupings, JS_IsBool(value) ? span_of("always") : text);
    if (!named && !text_among(text, "true false"))
        options_refuse(options, JS_ThrowRangeError,
                       "useGrouping is one of auto, min2, always, true and false");
    return named ?: usual;
}

static int currency_digits(const char *code)
{
    struct icu_text units;
    icu_start();
    icu_text_set(&units, code);
    return ucurr_getDefaultFractionDigits(units.data, &(UErrorCode){ U_ZERO_ERROR });
}

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    struct number_format *it = (struct number_format *)service;
    locale_read_matcher(options);
    locale_read_keyword(&service->locale, NUMBERING_SYSTEM, options);
    it->style = option_choice(options, "style", styles, styles);
    read_currency(it, options);
    read_unit(it, options);
    digits_read_notation(&it->digits, options);
    if (it->currency[0] && choice_is(it->digits.notation, "standard")) {
        int count = currency_digits(it->currency);
        digits_read(&it->digits, options, count, count);
    } else {
        digits_read(&it->digits, options, 0, choice_is(it->style, "percent") ? 0 : 3);
    }
    digits_read_compact_display(&it->digits, options);
    it->grouping = read_grouping(options, it->digits.compact_display);
    it->sign = option_choice(options, "signDisplay", signs, signs);
}

static bool open_writer(struct intl_service *service, UErrorCode *status)
{
    struct number_format *it = (struct number_format *)service;
    const struct choice *width = it->currency_display ?: it->unit_display;
    bool is_accounting =
        choice_is(it->currency_sign, "accounting") && !choice_is(it->sign, "never");
    auto_buf struct buf skeleton = { 0 };
    buf_printf(&skeleton, "%s%s%s unit-width-%s group-%s sign%s%s", it->style->stem, it->currency,
               it->unit, width ? width->stem : "short", it->grouping ? it->grouping->stem : "off",
               is_accounting ? it->currency_sign->stem : "",
               is_accounting && choice_is(it->sign, "auto") ? "" : it->sign->stem);
    digits_add_stems(&it->digits, &skeleton);
    writer_open(&it->writer, &skeleton, locale_id(&service->locale).text, status);
    return true;
}

static void close_writer(struct intl_service *service)
{
    writer_close(&((struct number_format *)service)->writer);
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    const struct number_format *it = (const struct number_format *)service;
    locale_add_numbering_system(&service->locale, out);
    resolved_add_choice(out, "style", it->style);
    resolved_add_text(out, "currency", it->currency);
    resolved_add_choice(out, "currencyDisplay", it->currency_display);
    resolved_add_choice(out, "currencySign", it->currency_sign);
    resolved_add_text(out, "unit", it->unit);
    resolved_add_choice(out, "unitDisplay", it->unit_display);
    digits_describe_counts(&it->digits, out);
    define_plain(out, "useGrouping",
                 it->grouping ? JS_NewString(ctx, it->grouping->name) : JS_FALSE);
    digits_describe_notation(&it->digits, out);
    resolved_add_choice(out, "signDisplay", it->sign);
    digits_describe_rounding(&it->digits, out);
}

static JSValue write_number(struct number_format *it, JSValueConst value, bool as_parts)
{
    UErrorCode status = U_ZERO_ERROR;
    auto_amount struct amount amount = { 0 };
    if (!it || !amount_read(value, &amount))
        return JS_EXCEPTION;
    writer_write(&it->writer, &amount, &status);
    struct formatted formatted = { as_parts, .is_nan = isnan(amount.number),
                                   .has_percent_unit = it->unit[0] };
    return formatted_from_value(&formatted, unumf_resultAsValue(it->writer.number, &status),
                                &status);
}

static JSValue format(struct intl_service *service, JSValueConst *argv)
{
    return write_number((struct number_format *)service, argv[0], false);
}

static JSValue format_to_parts(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    return write_number(service_of(self, &number_format_type), argv[0], true);
}

static JSValue format_range(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int as_parts)
{
    UErrorCode status = U_ZERO_ERROR;
    struct number_format *it = service_of(self, &number_format_type);
    if (!it || !writer_write_range(&it->writer, argv, &status))
        return JS_EXCEPTION;
    struct formatted formatted = { as_parts, .is_range = true, .has_percent_unit = it->unit[0] };
    return formatted_from_value(&formatted, unumrf_resultAsValue(it->writer.range, &status),
                                &status);
}

static const JSCFunctionListEntry methods[] = {
    JS_CFUNC_DEF("formatToParts", 1, format_to_parts),
    JS_CFUNC_MAGIC_DEF("formatRange", 2, format_range, false),
    JS_CFUNC_MAGIC_DEF("formatRangeToParts", 2, format_range, true),
    TAG_DEF("Intl.NumberFormat"),
};

const struct service_type number_format_type = {
    "NumberFormat",           sizeof(struct number_format), .keywords = 1U << NUMBERING_SYSTEM,
    .is_callable = true,      .takes_primitives = true,     .read = read_settings,
    .open = open_writer,      .close = close_writer,        .describe = describe,
    .bound_name = "format",   .bound_parameter_count = 1,   .bound = format,
    SERVICE_METHODS(methods),
};
