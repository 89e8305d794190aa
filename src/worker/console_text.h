/* What the console prints. Neither throws, and each stops soon after `out` passes `max_bytes`. */
#pragma once

#include "worker/engine.h"

/* With spaces between them. A string that comes first can have format specifiers. */
void console_add_values(struct buf *out, int argc, JSValueConst *argv, size_t max_bytes);

/* `data` is an object. `columns` may be an array of the keys to show. */
void console_add_table(struct buf *out, JSValueConst data, JSValueConst columns, size_t max_bytes);
