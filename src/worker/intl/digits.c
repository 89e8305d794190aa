#include "worker/intl/digits.h"

#include "base/text.h"

#include <stdio.h>

enum {
    MAX_FRACTION_DIGITS = 100,
    MAX_SIGNIFICANT_DIGITS = 21
};

static const struct choice notations[] = { { "standard", "" },
                                           { "scientific", "scientific" },
                                           { "engineering", "engineering" },
                                           { "compact", "compact-" },
                                           { 0 } };
static const struct choice compact_displays[] = { { "short" }, { "long" }, { 0 } };
static const struct choice rounding_modes[] = {
    { "halfExpand", "half-up" },   { "ceil", "ceiling" },
    { "floor", "floor" },          { "expand", "up" },
    { "trunc", "down" },           { "halfCeil", "half-ceiling" },
    { "halfFloor", "half-floor" }, { "halfTrunc", "half-down" },
    { "halfEven", "half-even" },   { 0 },
};
static const struct choice priorities[] = {
    { "auto", "" }, { "morePrecision", "r" }, { "lessPrecision", "s" }, { 0 }
};
static const struct choice zero_displays[] = { { "auto", "" }, { "stripIfInteger", "/w" }, { 0 } };

static const char increments[] = "1 2 5 10 20 25 50 100 200 250 500 1000 2000 2500 5000";

void digits_read_notation(struct digits *digits, struct intl_options *options)
{
    digits->notation = option_choice(options, "notation", notations, notations);
}

void digits_read_compact_display(struct digits *digits, struct intl_options *options)
{
    const struct choice *display =
        option_choice(options, "compactDisplay", compact_displays, compact_displays);
    digits->compact_display = choice_is(digits->notation, "compact") ? display : NULL;
}

static int read_increment(struct intl_options *options)
{
    char text[16];
    int increment = option_number(options, "roundingIncrement", 1, 5000);
    snprintf(text, sizeof(text), "%d", increment);
    if (increment != UNSET && !text_among(span_of(text), increments))
        options_refuse(options, JS_ThrowRangeError, "roundingIncrement is one of %s", increments);
    return MAX(increment, 1);
}

/* Two options that are read early, and converted only if they count. */
struct bounds {
    JSValue min, max;
};

static void bounds_free(struct bounds *bounds)
{
    release_value(&bounds->min);
    release_value(&bounds->max);
}

static bool are_given(const struct bounds *bounds)
{
    return !JS_IsUndefined(bounds->min) || !JS_IsUndefined(bounds->max);
}

static void settle_significant(struct digits *it, struct intl_options *options,
                               const struct bounds *given)
{
    int min = option_to_number(options, "minimumSignificantDigits", given->min, 1,
                               MAX_SIGNIFICANT_DIGITS);
    it->min_significant = MAX(min, 1);
    int max = option_to_number(options, "maximumSignificantDigits", given->max, it->min_significant,
                               MAX_SIGNIFICANT_DIGITS);
    it->max_significant = max == UNSET ? MAX_SIGNIFICANT_DIGITS : max;
}

static void settle_fraction(struct digits *it, struct intl_options *options,
                            const struct bounds *given, int usual_min, int usual_max)
{
    int min =
        option_to_number(options, "minimumFractionDigits", given->min, 0, MAX_FRACTION_DIGITS);
    int max =
        option_to_number(options, "maximumFractionDigits", given->max, 0, MAX_FRACTION_DIGITS);
    if (max != UNSET)
        usual_min = MIN(usual_min, max);
    it->min_fraction = min != UNSET ? min : usual_min;
    it->max_fraction = max != UNSET ? max : MAX(usual_max, it->min_fraction);
    if (it->min_fraction > it->max_fraction)
        options_refuse(options, JS_ThrowRangeError,
                       "minimumFractionDigits must not exceed maximumFractionDigits");
}

void digits_read(struct digits *it, struct intl_options *options, int min_fraction,
                 int max_fraction)
{
    auto_with(bounds_free) struct bounds fraction, significant;
    int min_integer = option_number(options, "minimumIntegerDigits", 1, MAX_SIGNIFICANT_DIGITS);
    it->min_integer = MAX(min_integer, 1);
    fraction.min = option_value(options, "minimumFractionDigits");
    fraction.max = option_value(options, "maximumFractionDigits");
    significant.min = option_value(options, "minimumSignificantDigits");
    significant.max = option_value(options, "maximumSignificantDigits");
    it->increment = read_increment(options);
    it->rounding_mode = option_choice(options, "roundingMode", rounding_modes, rounding_modes);
    it->priority = option_choice(options, "roundingPriority", priorities, priorities);
    it->trailing_zeros =
        option_choice(options, "trailingZeroDisplay", zero_displays, zero_displays);

    bool has_both = it->priority != priorities;
    it->min_fraction = it->max_fraction = it->min_significant = it->max_significant = UNSET;
    if (has_both || are_given(&significant))
        settle_significant(it, options, &significant);
    if (!has_both && !are_given(&significant) && !are_given(&fraction) &&
        choice_is(it->notation, "compact")) {
        it->min_fraction = it->max_fraction = 0;
        it->min_significant = 1;
        it->max_significant = 2;
        it->priority = choice_named(priorities, span_of("morePrecision"));
    } else if (has_both || !are_given(&significant)) {
        settle_fraction(it, options, &fraction, min_fraction,
                        it->increment > 1 ? min_fraction : max_fraction);
    }
    if (it->increment > 1 && it->min_significant != UNSET)
        options_refuse(options, JS_ThrowTypeError, "roundingIncrement needs fraction digits alone");
    if (it->increment > 1 && it->min_fraction != it->max_fraction)
        options_refuse(options, JS_ThrowRangeError,
                       "roundingIncrement needs minimumFractionDigits to equal the maximum");
}

void digits_describe_notation(const struct digits *digits, JSValueConst out)
{
    resolved_add_choice(out, "notation", digits->notation);
    resolved_add_choice(out, "compactDisplay", digits->compact_display);
}

void digits_describe_counts(const struct digits *digits, JSValueConst out)
{
    resolved_add_number(out, "minimumIntegerDigits", digits->min_integer);
    resolved_add_number(out, "minimumFractionDigits", digits->min_fraction);
    resolved_add_number(out, "maximumFractionDigits", digits->max_fraction);
    resolved_add_number(out, "minimumSignificantDigits", digits->min_significant);
    resolved_add_number(out, "maximumSignificantDigits", digits->max_significant);
}

void digits_describe_rounding(const struct digits *digits, JSValueConst out)
{
    resolved_add_number(out, "roundingIncrement", digits->increment);
    resolved_add_choice(out, "roundingMode", digits->rounding_mode);
    resolved_add_choice(out, "roundingPriority", digits->priority);
    resolved_add_choice(out, "trailingZeroDisplay", digits->trailing_zeros);
}

static void add_places(struct buf *out, char required, int min, int max)
{
    for (int i = 0; i < max; i++)
        buf_add_char(out, (char)(i < min ? required : '#'));
}

static void add_precision(const struct digits *it, struct buf *out)
{
    if (it->increment > 1) {
        char text[MAX_FRACTION_DIGITS + 16];
        int whole_len = snprintf(text, sizeof(text), "%0*d", it->max_fraction + 1, it->increment) -
                        it->max_fraction;
        buf_printf(out, "precision-increment/%.*s%s%s", whole_len, text,
                   it->max_fraction ? "." : "", text + whole_len);
        return;
    }
    if (it->min_fraction != UNSET) {
        buf_add_char(out, '.');
        add_places(out, '0', it->min_fraction, it->max_fraction);
        buf_add_str(out, it->priority == priorities ? "" : "/");
    }
    add_places(out, '@', it->min_significant, it->max_significant);
    buf_add_str(out, it->priority->stem);
}

void digits_add_stems(const struct digits *it, struct buf *out)
{
    buf_printf(out, " %s%s rounding-mode-%s integer-width/*%0*d ", it->notation->stem,
               it->compact_display ? it->compact_display->name : "", it->rounding_mode->stem,
               it->min_integer, 0);
    add_precision(it, out);
    buf_add_str(out, it->trailing_zeros->stem);
}
