#include "worker/intl/number_writer.h"

#include "worker/channel.h"
#include "worker/intl/icu.h"

#include <math.h>

static bool is_decimal_character(char c)
{
    return c && strchr("0123456789+-.", c);
}

bool amount_read(JSValueConst given, struct amount *out)
{
    auto_value JSValue value = value_to_primitive(given);
    bool is_bigint = JS_IsBigInt(ctx, value);
    if (JS_IsException(value) || (!is_bigint && JS_ToFloat64(ctx, &out->number, value) < 0))
        return false;
    if (!is_bigint && !(JS_IsString(value) && isfinite(out->number) && out->number != 0))
        return true;

    auto_text struct span text = text_of(value);
    if (strpbrk(text.data, "xXoObB")) {
        auto_value JSValue whole = intrinsic_call(BIGINT, JS_UNDEFINED, 1, &value);
        return !JS_IsException(whole) && amount_read(whole, out);
    }
    /* It is a number's, so the rest is white space. */
    struct span digits = text;
    while (!is_decimal_character(digits.data[0]))
        digits = span_skip(digits, 1);
    while (!is_decimal_character(digits.data[digits.len - 1]))
        digits.len--;
    buf_add_span(&out->decimal, digits);
    require_memory(!out->decimal.failed);
    return true;
}

void writer_open(struct number_writer *writer, const struct buf *skeleton, const char *locale_id,
                 UErrorCode *status)
{
    struct icu_text units;
    require_memory(!skeleton->failed);
    writer->skeleton = js_strdup(ctx, skeleton->data);
    writer->locale_id = js_strdup(ctx, locale_id);
    icu_text_set(&units, writer->skeleton);
    writer->formatter = unumf_openForSkeletonAndLocale(units.data, units.len, locale_id, status);
    writer->number = unumf_openResult(status);
}

void writer_close(struct number_writer *writer)
{
    js_free(ctx, writer->skeleton);
    js_free(ctx, writer->locale_id);
    unumf_close(writer->formatter);
    unumf_closeResult(writer->number);
    unumrf_close(writer->range_formatter);
    unumrf_closeResult(writer->range);
}

void writer_write(struct number_writer *writer, const struct amount *amount, UErrorCode *status)
{
    if (amount->decimal.len)
        unumf_formatDecimal(writer->formatter, amount->decimal.data, (int32_t)amount->decimal.len,
                            writer->number, status);
    else
        unumf_formatDouble(writer->formatter, amount->number, writer->number, status);
}

/* Both ends of a range must be of one kind. */
static void add_decimal_text(struct amount *amount)
{
    if (amount->decimal.len)
        return;
    auto_text struct span text = text_of(JS_NewFloat64(ctx, fabs(amount->number)));
    buf_printf(&amount->decimal, "%s%s", signbit(amount->number) ? "-" : "", text.data);
    require_memory(!amount->decimal.failed);
}

bool writer_write_range(struct number_writer *writer, JSValueConst *argv, UErrorCode *status)
{
    auto_amount struct amount from = { 0 }, to = { 0 };
    if (JS_IsUndefined(argv[0]) || JS_IsUndefined(argv[1]))
        return JS_ThrowTypeError(ctx, "a range needs a start and an end"), false;
    if (!amount_read(argv[0], &from) || !amount_read(argv[1], &to))
        return false;
    if (isnan(from.number) || isnan(to.number))
        return JS_ThrowRangeError(ctx, "a range cannot start or end at NaN"), false;
    if (!writer->range_formatter) {
        struct icu_text units;
        icu_text_set(&units, writer->skeleton);
        writer->range_formatter = unumrf_openForSkeletonWithCollapseAndIdentityFallback(
            units.data, units.len, UNUM_RANGE_COLLAPSE_AUTO, UNUM_IDENTITY_FALLBACK_APPROXIMATELY,
            writer->locale_id, NULL, status);
        writer->range = unumrf_openResult(status);
    }
    if (!from.decimal.len && !to.decimal.len) {
        unumrf_formatDoubleRange(writer->range_formatter, from.number, to.number, writer->range,
                                 status);
        return true;
    }
    add_decimal_text(&from);
    add_decimal_text(&to);
    unumrf_formatDecimalRange(writer->range_formatter, from.decimal.data, (int32_t)from.decimal.len,
                              to.decimal.data, (int32_t)to.decimal.len, writer->range, status);
    return true;
}
