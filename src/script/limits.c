#include "script/limits.h"

#include "base/value_tags.h"
#include "script/api.h"

#include <errno.h>
#include <sys/resource.h>

enum {
    KIB = 1024,
    MIB = 1024 * KIB
};

#define FIELD(name) offsetof(struct cordon_limits, name)

/* Ledgers store limits in this order: add rows at the end only. */
const struct limit limit_table[LIMIT_COUNT] = {
    { "timeoutMs", FIELD(timeout_ms), 30000, INT32_MAX },
    { "cpuTimeMs", FIELD(cpu_time_ms), 0, INT32_MAX },
    { "memoryLimitBytes", FIELD(memory_limit_bytes), 64 * MIB, INT32_MAX },
    { "maxStackSizeBytes", FIELD(max_stack_size_bytes), 32 * MIB, INT32_MAX },
    { "maxSourceBytes", FIELD(max_source_bytes), 256 * KIB, INT32_MAX },
    { "maxResultBytes", FIELD(max_result_bytes), MIB, INT32_MAX },
    { "maxConsoleOutputBytes", FIELD(max_console_output_bytes), 64 * KIB, INT32_MAX },
    { "maxHostFunctionArgumentsBytes", FIELD(max_host_function_arguments_bytes), MIB, INT32_MAX },
    { "maxHostFunctionOutputBytes", FIELD(max_host_function_output_bytes), 4 * MIB, INT32_MAX },
    { "maxBridgeRequests", FIELD(max_bridge_requests), 256, INT32_MAX },
    { "maxInFlightBridgeRequests", FIELD(max_in_flight_bridge_requests), 32, INT32_MAX },
    { "maxContinuationBytes", FIELD(max_continuation_bytes), 32 * MIB, INT32_MAX },
    { "maxValueDepth", FIELD(max_value_depth), 1000, VALUE_MAX_DEPTH },
};

static uint32_t *place_of(struct cordon_limits *limits, const struct limit *limit)
{
    return (uint32_t *)(void *)((char *)limits + limit->offset);
}

uint32_t limit_value(const struct cordon_limits *limits, const struct limit *limit)
{
    return *place_of((struct cordon_limits *)limits, limit);
}

static int out_of_range(const struct limit *limit, struct error *err)
{
    return fail(err, -EINVAL, "%s must be from 1 to %u", limit->name, limit->max);
}

int limits_check(const struct cordon_limits *limits, struct error *err)
{
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        if (limit_value(limits, &limit_table[i]) > limit_table[i].max)
            return out_of_range(&limit_table[i], err);
    return is_unset(limits->reserved) ? 0 : fail(err, -EINVAL, "a reserved limit is set");
}

void limits_fill(struct cordon_limits *limits, const struct cordon_limits *fallback)
{
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        if (!limit_value(limits, &limit_table[i]))
            *place_of(limits, &limit_table[i]) =
                fallback ? limit_value(fallback, &limit_table[i]) : limit_table[i].standard;
}

uint32_t limits_stack_bytes(const struct cordon_limits *limits)
{
    /* Linux keeps 128 MiB free below a stack, whatever its limit was at exec. */
    rlim_t bytes = MIN(limits->max_stack_size_bytes, 64U * MIB);
    struct rlimit inherited;
    if (getrlimit(RLIMIT_STACK, &inherited) == 0 && inherited.rlim_max < bytes + STACK_SLACK_BYTES)
        bytes = inherited.rlim_max - MIN(inherited.rlim_max / 2, (rlim_t)STACK_SLACK_BYTES / 2);
    return (uint32_t)MAX(MIN(bytes, (rlim_t)limits->max_stack_size_bytes), (rlim_t)64 * KIB);
}

void limits_encode(struct buf *out, const struct cordon_limits *limits)
{
    buf_add_u8(out, LIMIT_COUNT);
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        buf_add_u32(out, limit_value(limits, &limit_table[i]));
}

bool limits_decode(struct reader *in, struct cordon_limits *limits)
{
    uint8_t count;
    if (!read_u8(in, &count) || count > LIMIT_COUNT)
        return false;
    *limits = (struct cordon_limits){ 0 };
    for (size_t i = 0; i < count; i++)
        if (!read_u32(in, place_of(limits, &limit_table[i])) ||
            limit_value(limits, &limit_table[i]) > limit_table[i].max)
            return false;
    return true;
}

static int limits_set(struct cordon_limits *limits, const char *name, uint64_t value,
                      struct error *err)
{
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        if (strcmp(name, limit_table[i].name) != 0)
            continue;
        if (value == 0 || value > limit_table[i].max)
            return out_of_range(&limit_table[i], err);
        *place_of(limits, &limit_table[i]) = (uint32_t)value;
        return 0;
    }
    int rc = fail(err, -EINVAL, "there is no limit \"%.64s\"; there are", name);
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        rc = fail(err, rc, "%s%s %s", err->message, i ? "," : "", limit_table[i].name);
    return rc;
}

int cordon_limits_set(struct cordon_limits *limits, const char *name, uint64_t value,
                      struct cordon_error *error)
{
    struct error err;
    return api_return(limits_set(limits, name, value, &err), &err, error);
}
