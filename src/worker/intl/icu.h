/* ICU inside the jail, and the text and errors that pass between it and QuickJS. */
#pragma once

#include "worker/builtin.h"

#include <unicode/uenum.h>
#include <unicode/utypes.h>

enum {
    /* Fits a pattern, a skeleton, a name or a formatted date, which no script can lengthen. */
    SHORT_TEXT_UNITS = 1024
};

/* In the zygote. It reads none of ICU's data. */
void icu_prepare(void);

/* Before a worker's first call into ICU. */
void icu_start(void);

/* Throws, and returns false, if ICU has failed. */
bool icu_check(UErrorCode status);

/* UTF-16. */
struct wide {
    UChar *data;
    int32_t len;
};

/* The value as a string. `data` is NULL if converting it threw. */
struct wide wide_of(JSValueConst value);

static inline void wide_free(struct wide *text)
{
    js_free(ctx, text->data);
}

#define auto_wide auto_with(wide_free)

struct icu_text {
    int32_t len;
    UChar data[SHORT_TEXT_UNITS];
};

void icu_text_set(struct icu_text *out, const char *ascii);

JSValue string_of_units(const UChar *units, int32_t len);

static inline void enumeration_close(UEnumeration **list)
{
    uenum_close(*list);
}

#define auto_enumeration auto_with(enumeration_close)

/* NULL at its end, and for a list that could not be opened. */
static inline const char *enumeration_next(UEnumeration *list)
{
    return uenum_next(list, NULL, &(UErrorCode){ U_ZERO_ERROR });
}
