/* Clocks and deadlines, as unsigned integers. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NEVER UINT64_MAX

/* Zero if there is no such clock, as for a process that has gone. */
static inline uint64_t clock_us(clockid_t clock)
{
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline uint64_t monotonic_us(void)
{
    return clock_us(CLOCK_MONOTONIC);
}

static inline uint64_t wall_ms(void)
{
    return clock_us(CLOCK_REALTIME) / 1000;
}

/* Adds without overflow: the sum is at most NEVER. */
static inline uint64_t time_add(uint64_t a, uint64_t b)
{
    return a > NEVER - b ? NEVER : a + b;
}
