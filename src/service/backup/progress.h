/* Telling the operator how a backup or a restore is going. */
#pragma once

#include <stdint.h>

struct progress {
    void (*on_notice)(const char *text);
    uint64_t done_bytes, total_bytes;
    uint64_t told_us;
};

void progress_say(struct progress *progress, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* For a struct tar. It says how far the work is, at most once a second. */
void progress_add(void *progress, uint64_t count);

double progress_mib(uint64_t bytes);
