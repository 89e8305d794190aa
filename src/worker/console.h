/* The `console` global, whose lines go to the host as MSG_LOG. */
#pragma once

#include "worker/engine.h"

void console_install(void);

bool console_has_printed(void);

/* Lets the console skip formatting what the host would drop. The host enforces the limit itself. */
void console_limit(size_t max_bytes);

/* Neither of these throws, and each stops soon after `out` passes `max_bytes`. */

/* With spaces between them. A string that comes first can have format specifiers. */
void console_add_values(struct buf *out, int argc, JSValueConst *argv, size_t max_bytes);

/* `data` is an object. `columns` may be an array of the keys to show. */
void console_add_table(struct buf *out, JSValueConst data, JSValueConst columns, size_t max_bytes);
