/* Checks the counts and dates that a value's tags hold as text. */
#pragma once

#include "base/buf.h"

/* Decimal digits and nothing else, up to UINT32_MAX. */
bool text_to_count(struct span text, uint64_t *count);

/* As Date.prototype.toISOString() writes it. */
bool text_is_date(struct span text);
