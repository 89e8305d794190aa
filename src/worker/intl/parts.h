/* ICU's text, whose fields can nest, as a string or as the flat list of formatToParts(). */
#pragma once

#include "worker/intl/icu.h"

#include <unicode/uformattedvalue.h>

struct formatted {
    bool as_parts;
    bool is_range;         /* Each part says which end it is from. */
    bool is_date;          /* A narrow space becomes a plain one, as in Node and browsers. */
    bool is_nan;           /* ICU calls it an integer. */
    bool has_percent_unit; /* ICU calls it a sign. */
    const char *unit;      /* For the parts of the number in a relative time. */
    struct buf fields;
};

void formatted_add_field(struct formatted *it, int32_t category, int32_t field, int32_t start,
                         int32_t end);

/* Each of these frees its fields. */
JSValue formatted_from_text(struct formatted *it, const UChar *text, int32_t len);
JSValue formatted_from_value(struct formatted *it, const UFormattedValue *value,
                             UErrorCode *status);
