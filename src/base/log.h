/* One line of JSON on standard error for each event. No key, query or body is ever in one. */
#pragma once

#include "base/buf.h"

/* `level` is info, warn or error. Add members to the result, and then write it, which frees it. */
struct buf log_begin(const char *level, const char *event);
void log_write(struct buf *line);

/* `subject` may be NULL. */
void log_message(const char *level, const char *event, const char *subject, const char *message);
