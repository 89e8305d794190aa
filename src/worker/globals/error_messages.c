/*
 * `typeof fetch` must stay "undefined", so no getter can explain why `fetch()` fails. The one place
 * where QuickJS tells the two apart is where it formats that error, which the linker sends here.
 */
#include "worker/hints.h"

#include <stdarg.h>

typedef int formatter(char *out, size_t size, const char *format, va_list args);

formatter real_format __asm__("__real_vsnprintf"), wrapped_format __asm__("__wrap_vsnprintf");

int wrapped_format(char *out, size_t size, const char *format, va_list args)
{
    size_t len = 0;
    if (strcmp(format, "'%s' is not defined") == 0)
        return (int)hints_explain_undefined(span_of(va_arg(args, const char *)), out, size);
    if (strcmp(format, "not a function") == 0)
        len = hints_explain_call(out, size);
    else if (strcmp(format, "cannot read property '%s' of undefined") == 0)
        len = hints_explain_read(out, size);
    return len ? (int)len : real_format(out, size, format, args);
}
