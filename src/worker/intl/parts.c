#include "worker/intl/parts.h"

#include "worker/channel.h"
#include "worker/intl/options.h"

#include <unicode/udat.h>
#include <unicode/ulistformatter.h>
#include <unicode/unum.h>
#include <unicode/ustring.h>

enum {
    NARROW_NO_BREAK_SPACE = 0x202f,
    INFINITY_SIGN = 0x221e,
    /* Its name is a draft in ICU 72. */
    APPROXIMATELY_SIGN_FIELD = UNUM_COMPACT_FIELD + 1
};

static const char *const number_types[] = {
    [UNUM_INTEGER_FIELD] = "integer",
    [UNUM_FRACTION_FIELD] = "fraction",
    [UNUM_DECIMAL_SEPARATOR_FIELD] = "decimal",
    [UNUM_EXPONENT_SYMBOL_FIELD] = "exponentSeparator",
    [UNUM_EXPONENT_SIGN_FIELD] = "exponentMinusSign",
    [UNUM_EXPONENT_FIELD] = "exponentInteger",
    [UNUM_GROUPING_SEPARATOR_FIELD] = "group",
    [UNUM_CURRENCY_FIELD] = "currency",
    [UNUM_PERCENT_FIELD] = "percentSign",
    [UNUM_SIGN_FIELD] = "minusSign",
    [UNUM_MEASURE_UNIT_FIELD] = "unit",
    [UNUM_COMPACT_FIELD] = "compact",
    [APPROXIMATELY_SIGN_FIELD] = "approximatelySign",
};

static const char *const date_types[] = {
    [UDAT_ERA_FIELD] = "era",
    [UDAT_YEAR_FIELD] = "year",
    [UDAT_YEAR_WOY_FIELD] = "year",
    [UDAT_EXTENDED_YEAR_FIELD] = "year",
    [UDAT_YEAR_NAME_FIELD] = "yearName",
    [UDAT_RELATED_YEAR_FIELD] = "relatedYear",
    [UDAT_MONTH_FIELD] = "month",
    [UDAT_STANDALONE_MONTH_FIELD] = "month",
    [UDAT_DATE_FIELD] = "day",
    [UDAT_DAY_OF_WEEK_FIELD] = "weekday",
    [UDAT_DOW_LOCAL_FIELD] = "weekday",
    [UDAT_STANDALONE_DAY_FIELD] = "weekday",
    [UDAT_AM_PM_FIELD] = "dayPeriod",
    [UDAT_AM_PM_MIDNIGHT_NOON_FIELD] = "dayPeriod",
    [UDAT_FLEXIBLE_DAY_PERIOD_FIELD] = "dayPeriod",
    [UDAT_HOUR_OF_DAY1_FIELD] = "hour",
    [UDAT_HOUR_OF_DAY0_FIELD] = "hour",
    [UDAT_HOUR1_FIELD] = "hour",
    [UDAT_HOUR0_FIELD] = "hour",
    [UDAT_MINUTE_FIELD] = "minute",
    [UDAT_SECOND_FIELD] = "second",
    [UDAT_FRACTIONAL_SECOND_FIELD] = "fractionalSecond",
    [UDAT_TIMEZONE_FIELD] = "timeZoneName",
    [UDAT_TIMEZONE_GENERIC_FIELD] = "timeZoneName",
    [UDAT_TIMEZONE_LOCALIZED_GMT_OFFSET_FIELD] = "timeZoneName",
};

struct formatted_field {
    int32_t category, id, start, end;
};

/* What covers one unit of the text: its innermost field, and its end of a range. */
struct cover {
    const struct formatted_field *field, *source;
};

void formatted_add_field(struct formatted *it, int32_t category, int32_t field, int32_t start,
                         int32_t end)
{
    buf_add(&it->fields, &(struct formatted_field){ category, field, start, end },
            sizeof(struct formatted_field));
    require_memory(!it->fields.failed);
}

/* NULL for what counts as literal text. */
static const char *type_of(const struct formatted_field *field)
{
    size_t id = (size_t)field->id;
    if (field->category == UFIELD_CATEGORY_NUMBER)
        return id < ARRAY_LEN(number_types) ? number_types[id] : NULL;
    if (field->category == UFIELD_CATEGORY_DATE)
        return id < ARRAY_LEN(date_types) ? date_types[id] : NULL;
    return field->category == UFIELD_CATEGORY_LIST && id == ULISTFMT_ELEMENT_FIELD ? "element"
                                                                                   : NULL;
}

static const char *exact_type(const struct formatted *it, const struct formatted_field *field,
                              const UChar *text, int32_t len)
{
    bool is_number = field->category == UFIELD_CATEGORY_NUMBER;
    if (is_number && field->id == UNUM_SIGN_FIELD && u_memchr(text, '+', len))
        return "plusSign";
    if (is_number && field->id == UNUM_INTEGER_FIELD && it->is_nan)
        return "nan";
    if (is_number && field->id == UNUM_INTEGER_FIELD && text[0] == INFINITY_SIGN)
        return "infinity";
    if (is_number && field->id == UNUM_PERCENT_FIELD && it->has_percent_unit)
        return "unit";
    return type_of(field);
}

static JSValue part_new(const struct formatted *it, struct cover cover, const UChar *text,
                        int32_t len)
{
    JSValue part = JS_NewObject(ctx);
    resolved_add_text(part, "type",
                      cover.field ? exact_type(it, cover.field, text, len) : "literal");
    define_plain(part, "value", string_of_units(text, len));
    if (it->is_range && !cover.source)
        resolved_add_text(part, "source", "shared");
    else if (it->is_range)
        resolved_add_text(part, "source", cover.source->id ? "endRange" : "startRange");
    resolved_add_text(part, "unit", cover.field ? it->unit : NULL);
    return part;
}

static JSValue flatten(const struct formatted *it, const UChar *text, int32_t len)
{
    struct cover *covers = js_mallocz(ctx, ((size_t)len + 1) * sizeof(*covers));
    buf_each(&it->fields, const struct formatted_field, field) {
        bool is_source = field->category == UFIELD_CATEGORY_DATE_INTERVAL_SPAN ||
                         field->category == UFIELD_CATEGORY_NUMBER_RANGE_SPAN;
        for (int32_t at = MAX(field->start, 0); at < MIN(field->end, len); at++) {
            const struct formatted_field *outer = covers[at].field;
            if (is_source)
                covers[at].source = field;
            else if (type_of(field) &&
                     (!outer || field->end - field->start <= outer->end - outer->start))
                covers[at].field = field;
        }
    }
    JSValue parts = JS_NewArray(ctx);
    for (int32_t start = 0, end = 1; start < len; end++) {
        if (end < len && covers[end].field == covers[start].field &&
            covers[end].source == covers[start].source)
            continue;
        array_push(parts, part_new(it, covers[start], text + start, end - start));
        start = end;
    }
    js_free(ctx, covers);
    return parts;
}

JSValue formatted_from_text(struct formatted *it, const UChar *text, int32_t len)
{
    struct icu_text plain;
    if (it->is_date) {
        len = MIN(len, SHORT_TEXT_UNITS);
        for (int32_t at = 0; at < len; at++)
            plain.data[at] = text[at] == NARROW_NO_BREAK_SPACE ? u' ' : text[at];
        text = plain.data;
    }
    JSValue result = it->as_parts ? flatten(it, text, len) : string_of_units(text, len);
    buf_free(&it->fields);
    return result;
}

JSValue formatted_from_value(struct formatted *it, const UFormattedValue *value, UErrorCode *status)
{
    int32_t len = 0;
    const UChar *text = ufmtval_getString(value, &len, status);
    if (!icu_check(*status))
        return JS_EXCEPTION;
    UConstrainedFieldPosition *at = it->as_parts ? ucfpos_open(status) : NULL;
    while (at && ufmtval_nextPosition(value, at, status)) {
        int32_t start, end;
        ucfpos_getIndexes(at, &start, &end, status);
        formatted_add_field(it, ucfpos_getCategory(at, status), ucfpos_getField(at, status), start,
                            end);
    }
    if (at)
        ucfpos_close(at);
    return formatted_from_text(it, text, len);
}
