/*
 * QuickJS reads the clock with gettimeofday() and the time zone with localtime_r(). The linker's
 * --wrap sends both here, which covers every way to reach them and leaves Date itself as it is.
 */
#include "worker/clock.h"

#include "worker/engine.h"

#include <sys/time.h>

enum {
    MAX_LEAD_US = 100 * 1000
};

static uint64_t now_us, host_us;
static uint64_t random_state[2];

uint64_t clock_wall_us(void)
{
    return now_us;
}

void clock_advance_to(uint64_t wall_us)
{
    now_us = MAX(now_us, wall_us);
}

void clock_sync(uint64_t wall_ms)
{
    host_us = wall_ms * 1000;
    clock_advance_to(host_us);
}

uint64_t clock_read_us(void)
{
    uint64_t read_us = now_us;
    /*
     * Each reading takes time, so that a loop that waits on Date.now() ends. Programs written for
     * Vercel's `run` count on a millisecond, which would soon put every timestamp in the future.
     */
    now_us += now_us < host_us + MAX_LEAD_US ? 1000 : 1;
    return read_us;
}

int wrapped_gettimeofday(struct timeval *now, void *zone) __asm__("__wrap_gettimeofday");

int wrapped_gettimeofday(struct timeval *now, void *zone)
{
    uint64_t us = clock_read_us();
    *now = (struct timeval){ (time_t)(us / 1000000), (suseconds_t)(us % 1000000) };
    return 0;
}

static uint64_t rotate_left(uint64_t bits, unsigned count)
{
    return bits << count | bits >> (64 - count);
}

/* Blackman and Vigna's xoroshiro128++. Stored runs replay through it, so it cannot change. */
static JSValue math_random(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    uint64_t a = random_state[0], mixed = a ^ random_state[1];
    uint64_t bits = rotate_left(a + random_state[1], 17) + a;
    random_state[0] = rotate_left(a, 49) ^ mixed ^ mixed << 21;
    random_state[1] = rotate_left(mixed, 28);
    return JS_NewFloat64(context, (double)(bits >> 11) * 0x1p-53);
}

void clock_seed(const uint8_t seed[WIRE_SEED_BYTES])
{
    memcpy(random_state, seed, sizeof(random_state));
    for (size_t i = 0; i < ARRAY_LEN(random_state); i++)
        random_state[i] = le64toh(random_state[i]);
}

void clock_install(void)
{
    auto_value JSValue math = engine_evaluate("Math");
    define_hidden(math, "random", JS_NewCFunction(ctx, math_random, "random", 0));
}
