#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(struct error *err, int errno_value, const char *format, ...)
{
    struct error next;
    va_list args;
    va_start(args, format);
    vsnprintf(next.message, sizeof(next.message), format, args);
    va_end(args);

    if (errno_value) {
        char words[128];
        size_t len = strlen(next.message);
        snprintf(next.message + len, sizeof(next.message) - len, ": %s",
                 strerror_r(errno_value, words, sizeof(words)));
    }
    *err = next;
}
