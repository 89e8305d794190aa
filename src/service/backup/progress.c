#include "service/backup/progress.h"

#include "base/cleanup.h"
#include "base/time.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    TELL_EVERY_US = 1000 * 1000
};

void progress_say(struct progress *progress, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    progress->on_notice(text);
    progress->told_us = monotonic_us();
}

void progress_add(void *data, uint64_t count)
{
    struct progress *progress = data;
    progress->done_bytes += count;
    if (monotonic_us() < progress->told_us + TELL_EVERY_US)
        return;
    progress_say(progress, "%.1f of about %.1f MiB", progress_mib(progress->done_bytes),
                 progress_mib(MAX(progress->total_bytes, progress->done_bytes)));
}

double progress_mib(uint64_t bytes)
{
    return (double)bytes / (1024 * 1024);
}
