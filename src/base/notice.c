#include "base/notice.h"

#include "base/log.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static void (*on_notice)(const char *text);

void notice_set_handler(void (*handler)(const char *text))
{
    on_notice = handler;
}

void notice_give(const char *format, ...)
{
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    auto_buf struct buf clean = { 0 };
    text_add_clean(&clean, span_of(text));
    if (!clean.len)
        return;
    if (on_notice)
        on_notice(clean.data);
    else
        log_message("warn", "host", NULL, clean.data);
}
