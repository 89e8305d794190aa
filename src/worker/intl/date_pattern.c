#include "worker/intl/date_pattern.h"

#include "base/text.h"
#include "worker/channel.h"
#include "worker/intl/tag.h"

#include <stdio.h>
#include <unicode/udatpg.h>
#include <unicode/ustring.h>

#define HOUR_LETTERS "hHkK"

enum component {
    WEEKDAY,
    ERA,
    YEAR,
    MONTH,
    DAY,
    DAY_PERIOD,
    HOUR,
    MINUTE,
    SECOND,
    FRACTION,
    ZONE_NAME
};

/* In the order of ICU's UDateFormatHourCycle. */
const struct choice hour_cycles[] = {
    { "h11", "K" }, { "h12", "h" }, { "h23", "H" }, { "h24", "k" }, { 0 }
};

/* A value is how often a skeleton has the letter. */
static const struct choice names[] = {
    { "short", .value = 1 }, { "long", .value = 4 }, { "narrow", .value = 5 }, { 0 }
};
static const struct choice numbers[] = { { "numeric", .value = 1 },
                                         { "2-digit", .value = 2 },
                                         { 0 } };
static const struct choice months[] = { { "numeric", .value = 1 }, { "2-digit", .value = 2 },
                                        { "short", .value = 3 },   { "long", .value = 4 },
                                        { "narrow", .value = 5 },  { 0 } };
static const struct choice fractions[] = {
    { "1", .value = 1 }, { "2", .value = 2 }, { "3", .value = 3 }, { 0 }
};
static const struct choice zone_names[] = {
    { "short", "z", 1 },
    { "long", "z", 4 },
    { "shortOffset", "O", 1 },
    { "longOffset", "O", 4 },
    { "shortGeneric", "v", 1 },
    { "longGeneric", "v", 4 },
    { 0 },
};
static const struct choice styles[] = { { "full", .value = UDAT_FULL },
                                        { "long", .value = UDAT_LONG },
                                        { "medium", .value = UDAT_MEDIUM },
                                        { "short", .value = UDAT_SHORT },
                                        { 0 } };

static const struct {
    const char *option;
    const char *letters; /* A skeleton has the first, and a pattern any. */
    const struct choice *choices;
} components[DATE_COMPONENT_COUNT] = {
    [WEEKDAY] = { "weekday", "Ece", names },
    [ERA] = { "era", "G", names },
    [YEAR] = { "year", "yUr", numbers },
    [MONTH] = { "month", "ML", months },
    [DAY] = { "day", "d", numbers },
    [DAY_PERIOD] = { "dayPeriod", "Bb", names },
    [HOUR] = { "hour", "j" HOUR_LETTERS, numbers },
    [MINUTE] = { "minute", "m", numbers },
    [SECOND] = { "second", "s", numbers },
    [FRACTION] = { "fractionalSecondDigits", "S", fractions },
    [ZONE_NAME] = { "timeZoneName", "zOv", zone_names },
};

static bool has_any(const struct date_options *requested, enum component first, enum component last)
{
    for (enum component i = first; i <= last; i++)
        if (requested->components[i])
            return true;
    return false;
}

static void add_defaults(struct date_options *requested, enum date_purpose purpose)
{
    const struct choice **it = requested->components;
    if ((purpose != FOR_TIME && (it[WEEKDAY] || has_any(requested, YEAR, DAY))) ||
        (purpose != FOR_DATE && has_any(requested, DAY_PERIOD, FRACTION)))
        return;
    if (purpose != FOR_TIME) {
        it[YEAR] = it[DAY] = numbers;
        it[MONTH] = months;
    }
    if (purpose == FOR_TIME || purpose == FOR_DATE_AND_TIME)
        it[HOUR] = it[MINUTE] = it[SECOND] = numbers;
}

void date_options_read(struct date_options *requested, struct intl_options *options,
                       enum date_purpose purpose)
{
    static const struct choice matchers[] = { { "basic" }, { "best fit" }, { 0 } };
    for (enum component i = 0; i <= ZONE_NAME; i++) {
        if (i == FRACTION) {
            int count = option_number(options, components[i].option, 1, 3);
            requested->components[i] = count == UNSET ? NULL : &fractions[count - 1];
        } else {
            requested->components[i] =
                option_choice(options, components[i].option, components[i].choices, NULL);
        }
    }
    option_choice(options, "formatMatcher", matchers, NULL);
    requested->date_style = option_choice(options, "dateStyle", styles, NULL);
    requested->time_style = option_choice(options, "timeStyle", styles, NULL);
    if (!requested->date_style && !requested->time_style) {
        add_defaults(requested, purpose);
        return;
    }
    for (enum component i = 0; i <= ZONE_NAME; i++)
        if (requested->components[i])
            options_refuse(options, JS_ThrowTypeError,
                           "%s cannot be used with dateStyle or timeStyle", components[i].option);
    if ((purpose == FOR_DATE && requested->time_style) ||
        (purpose == FOR_TIME && requested->date_style))
        options_refuse(options, JS_ThrowTypeError, "%s needs toLocaleString",
                       purpose == FOR_DATE ? "timeStyle" : "dateStyle");
}

/* The first run of one of these letters that is outside quotes, or an empty one at the end. */
struct run {
    int32_t start, len;
};

static struct run find_run(const struct icu_text *pattern, const char *letters)
{
    struct run run = { 0 };
    for (bool is_quoted = false; run.start < pattern->len; run.start++) {
        UChar unit = pattern->data[run.start];
        is_quoted ^= unit == '\'';
        if (!is_quoted && unit && unit < 0x80 && strchr(letters, unit))
            break;
    }
    while (run.start + run.len < pattern->len &&
           pattern->data[run.start + run.len] == pattern->data[run.start])
        run.len++;
    return run;
}

const struct choice *date_pattern_cycle(const struct icu_text *pattern)
{
    struct run run = find_run(pattern, HOUR_LETTERS);
    for (const struct choice *cycle = hour_cycles; run.len && cycle->name; cycle++)
        if (pattern->data[run.start] == (UChar)cycle->stem[0])
            return cycle;
    return NULL;
}

static void set_cycle(struct icu_text *text, const struct choice *cycle)
{
    struct run run = find_run(text, "j" HOUR_LETTERS);
    for (int32_t i = 0; cycle && i < run.len; i++)
        text->data[run.start + i] = (UChar)cycle->stem[0];
}

/* Opening one reads all of a locale's patterns, so the last is kept. */
static UDateTimePatternGenerator *generator_for(const char *locale_id, UErrorCode *status)
{
    static UDateTimePatternGenerator *generator;
    static char generator_id[TAG_SIZE];
    if (generator && strcmp(generator_id, locale_id) == 0)
        return generator;
    udatpg_close(generator);
    generator = udatpg_open(locale_id, status);
    snprintf(generator_id, sizeof(generator_id), "%s", locale_id);
    /* "Sunday 1 AM", which ICU 72 lacks. */
    if (generator && text_among(span_of(locale_id), "en en_US"))
        udatpg_addPattern(generator, u"E h\u202fa", -1, false, NULL, 0, NULL,
                          &(UErrorCode){ U_ZERO_ERROR });
    return generator;
}

static const struct choice *usual_cycle(const char *locale_id, UErrorCode *status)
{
    const UDateTimePatternGenerator *generator = generator_for(locale_id, status);
    return U_SUCCESS(*status) ? &hour_cycles[udatpg_getDefaultHourCycle(generator, status)] : NULL;
}

static void generate(struct icu_text *skeleton, const struct choice *cycle, const char *locale_id,
                     struct icu_text *out, UErrorCode *status)
{
    UDateTimePatternGenerator *generator = generator_for(locale_id, status);
    /* Left to choose the clock, ICU would also put AM and PM in the place of a dayPeriod. */
    if (!cycle && find_run(skeleton, "B").len)
        cycle = usual_cycle(locale_id, status);
    set_cycle(skeleton, cycle);
    if (U_SUCCESS(*status))
        out->len = udatpg_getBestPatternWithOptions(generator, skeleton->data, skeleton->len,
                                                    UDATPG_MATCH_HOUR_FIELD_LENGTH, out->data,
                                                    SHORT_TEXT_UNITS, status);
    if (U_SUCCESS(*status))
        set_cycle(out, cycle);
}

/* Changes the pattern of a style, if its clock is not the one that is wanted. */
static void change_clock(const struct date_options *requested, const struct choice *cycle,
                         const char *locale_id, struct icu_text *out, UErrorCode *status)
{
    /* The styles of ICU 72 have 24 hours in much of Latin America, whose usual clock has 12. */
    if (!cycle && requested->time_style &&
        (span_starts(span_of(locale_id), "es_") || span_starts(span_of(locale_id), "qu")))
        cycle = usual_cycle(locale_id, status);
    if (U_FAILURE(*status) || !cycle || !requested->time_style || date_pattern_cycle(out) == cycle)
        return;

    /* The same fields with another clock, which decides for itself on AM and PM. */
    struct icu_text skeleton;
    int32_t len =
        udatpg_getSkeleton(NULL, out->data, out->len, skeleton.data, SHORT_TEXT_UNITS, status);
    skeleton.len = 0;
    for (int32_t at = 0; U_SUCCESS(*status) && at < len; at++)
        if (!strchr("abB", skeleton.data[at]))
            skeleton.data[skeleton.len++] = skeleton.data[at];
    generate(&skeleton, cycle, locale_id, out, status);
}

static void make_from_components(const struct date_options *requested, const struct choice *cycle,
                                 const char *locale_id, struct icu_text *out, UErrorCode *status)
{
    struct icu_text skeleton;
    skeleton.len = 0;
    for (enum component i = 0; i <= ZONE_NAME; i++) {
        const struct choice *choice = requested->components[i];
        for (int count = 0; choice && count < choice->value; count++)
            skeleton.data[skeleton.len++] = (UChar)(choice->stem ?: components[i].letters)[0];
    }
    generate(&skeleton, cycle, locale_id, out, status);
}

/*
 * Programs ask for en-CA to get 2025-01-31. ICU 72 alone gives 1/31/2025, by a change that the next
 * release took back.
 */
static void put_year_first(const struct date_options *requested, struct icu_text *pattern)
{
    struct run date = find_run(pattern, "M");
    int32_t end = date.start + date.len;
    if (end == pattern->len || pattern->data[end] != '/')
        return;
    while (end < pattern->len && u_strchr(u"/dy", pattern->data[end]))
        end++;
    struct icu_text old = *pattern, iso;
    char text[sizeof("yy-MM-dd")];
    const char *year = choice_is(requested->components[YEAR], "2-digit") ? "yy-" : "y-";
    snprintf(text, sizeof(text), "%sMM%s", find_run(&old, "y").len ? year : "",
             find_run(&old, "d").len ? "-dd" : "");
    icu_text_set(&iso, text);
    pattern->len = date.start + iso.len + old.len - end;
    require(pattern->len < SHORT_TEXT_UNITS);
    u_memcpy(pattern->data + date.start, iso.data, iso.len);
    u_memcpy(pattern->data + date.start + iso.len, old.data + end, old.len - end);
}

UDateFormat *date_pattern_open(const struct date_options *requested, const struct choice *cycle,
                               const char *locale_id, UErrorCode *status)
{
    struct icu_text styled = { 0 }, pattern = { 0 };
    UDateFormat *format = NULL;
    if (requested->date_style || requested->time_style) {
        format = udat_open(requested->time_style ? requested->time_style->value : UDAT_NONE,
                           requested->date_style ? requested->date_style->value : UDAT_NONE,
                           locale_id, NULL, 0, NULL, 0, status);
        if (!format)
            return NULL;
        styled.len = udat_toPattern(format, false, styled.data, SHORT_TEXT_UNITS, status);
        pattern = styled;
        change_clock(requested, cycle, locale_id, &pattern, status);
    } else {
        make_from_components(requested, cycle, locale_id, &pattern, status);
    }
    if (U_ICU_VERSION_MAJOR_NUM == 72 && U_SUCCESS(*status) &&
        span_starts(span_of(locale_id), "en_CA"))
        put_year_first(requested, &pattern);

    /* A style has more than its pattern: the numerals of each field, such as Hebrew's letters. */
    if (U_FAILURE(*status) ||
        (format && u_strCompare(pattern.data, pattern.len, styled.data, styled.len, false) == 0))
        return format;
    if (format)
        udat_close(format);
    return udat_open(UDAT_PATTERN, UDAT_PATTERN, locale_id, NULL, 0, pattern.data, pattern.len,
                     status);
}

void date_pattern_describe(const struct date_options *requested, const struct icu_text *pattern,
                           JSValueConst out)
{
    resolved_add_choice(out, "dateStyle", requested->date_style);
    resolved_add_choice(out, "timeStyle", requested->time_style);
    for (enum component i = 0; i <= ZONE_NAME && !requested->date_style && !requested->time_style;
         i++) {
        struct run run = find_run(pattern, components[i].letters);
        const struct choice *best = NULL;
        for (const struct choice *choice = components[i].choices; run.len && choice->name; choice++)
            if ((!choice->stem || pattern->data[run.start] == (UChar)choice->stem[0]) &&
                (!best || choice->value == run.len))
                best = choice;
        if (i == FRACTION)
            resolved_add_number(out, components[i].option, best ? best->value : UNSET);
        else
            resolved_add_choice(out, components[i].option, best);
    }
}
