/* How a number is written and rounded, for NumberFormat and PluralRules. */
#pragma once

#include "worker/intl/options.h"

struct digits {
    const struct choice *notation, *compact_display, *rounding_mode, *priority, *trailing_zeros;
    int min_integer, increment;
    int min_fraction, max_fraction, min_significant, max_significant; /* Each may be UNSET. */
};

void digits_read_notation(struct digits *digits, struct intl_options *options);
void digits_read_compact_display(struct digits *digits, struct intl_options *options);

/* After the notation. The numbers of fraction digits are the defaults. */
void digits_read(struct digits *digits, struct intl_options *options, int min_fraction,
                 int max_fraction);

/* For resolvedOptions(), which has other things between these. */
void digits_describe_notation(const struct digits *digits, JSValueConst out);
void digits_describe_counts(const struct digits *digits, JSValueConst out);
void digits_describe_rounding(const struct digits *digits, JSValueConst out);

void digits_add_stems(const struct digits *digits, struct buf *skeleton);
