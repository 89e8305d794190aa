/* Numbers on their way to ICU, for NumberFormat and PluralRules. */
#pragma once

#include "worker/builtin.h"

#include <unicode/unumberformatter.h>
#include <unicode/unumberrangeformatter.h>

/* A number as ICU takes it. A BigInt or a decimal string keeps all its digits. */
struct amount {
    double number;
    struct buf decimal; /* Empty if the number is exact. */
};

bool amount_read(JSValueConst value, struct amount *out);

static inline void amount_free(struct amount *amount)
{
    buf_free(&amount->decimal);
}

#define auto_amount auto_with(amount_free)

/* ICU's two formatters for one skeleton, each with its place for a result. */
struct number_writer {
    char *skeleton, *locale_id;
    UNumberFormatter *formatter;
    UFormattedNumber *number;
    UNumberRangeFormatter *range_formatter; /* Opened on first use. */
    UFormattedNumberRange *range;
};

void writer_open(struct number_writer *writer, const struct buf *skeleton, const char *locale_id,
                 UErrorCode *status);
void writer_close(struct number_writer *writer);

/* These fill in `number` and `range`. The second reads two arguments, and is false if it threw. */
void writer_write(struct number_writer *writer, const struct amount *amount, UErrorCode *status);
bool writer_write_range(struct number_writer *writer, JSValueConst *argv, UErrorCode *status);
