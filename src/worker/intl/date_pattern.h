/* From DateTimeFormat's options to one of ICU's patterns, and back. */
#pragma once

#include "worker/intl/icu.h"
#include "worker/intl/options.h"

#include <unicode/udat.h>

/* Which constructor or method wants the pattern. That decides the defaults. */
enum date_purpose {
    FOR_FORMAT,
    FOR_DATE_AND_TIME,
    FOR_DATE,
    FOR_TIME
};

enum {
    DATE_COMPONENT_COUNT = 11
};

struct date_options {
    const struct choice *components[DATE_COMPONENT_COUNT], *date_style, *time_style;
};

/* Their stems are the letters of an hour. */
extern const struct choice hour_cycles[];

void date_options_read(struct date_options *requested, struct intl_options *options,
                       enum date_purpose purpose);

/* A formatter with that pattern. With a NULL `cycle`, it is the locale's. */
UDateFormat *date_pattern_open(const struct date_options *requested, const struct choice *cycle,
                               const char *locale_id, UErrorCode *status);

/* NULL if it has no hour. */
const struct choice *date_pattern_cycle(const struct icu_text *pattern);

/* For resolvedOptions(): the styles, or else the components that the pattern really has. */
void date_pattern_describe(const struct date_options *requested, const struct icu_text *pattern,
                           JSValueConst out);
