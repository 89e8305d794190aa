#include "worker/run.h"

#include "worker/calls.h"
#include "worker/captures.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/compile.h"
#include "worker/console.h"
#include "worker/event_loop.h"
#include "worker/failure.h"
#include "worker/globals.h"
#include "worker/heap.h"
#include "worker/hints.h"
#include "worker/host_functions.h"
#include "worker/modules.h"
#include "worker/races.h"
#include "worker/rejections.h"
#include "worker/result.h"
#include "worker/timers.h"
#include "worker/turn.h"
#include "worker/values.h"

struct run_start {
    uint32_t memory_bytes, stack_bytes, console_bytes;
    struct script_limits limits;
    uint8_t seed[WIRE_SEED_BYTES];
    uint64_t wall_ms;
    uint8_t ledger_version, language, source_type, loader, is_metered;
    struct span file_name, source, input, functions, locale, time_zone;
};

bool worker_prepare(void)
{
    if (!engine_new())
        return false;
    rejections_install();
    captures_install();
    races_install();
    promise_pools_install();
    result_install();
    typescript_prepare();
    failure_install();
    clock_install();
    timers_install();
    console_install();
    turn_install();
    calls_install();
    host_functions_install();
    define_global("input", JS_UNDEFINED);
    globals_install();
    return true;
}

static struct run_start receive_start(void)
{
    struct reader in;
    struct run_start s;
    require(channel_receive(&in) == MSG_START && read_u32(&in, &s.memory_bytes) &&
            read_u32(&in, &s.stack_bytes) && read_u32(&in, &s.limits.result_bytes) &&
            read_u32(&in, &s.console_bytes) && read_u32(&in, &s.limits.argument_bytes) &&
            read_u32(&in, &s.limits.depth) && read_u32(&in, &s.limits.timeout_ms) &&
            read_bytes(&in, s.seed, sizeof(s.seed)) && read_u64(&in, &s.wall_ms) &&
            read_u8(&in, &s.ledger_version) && read_u8(&in, &s.language) &&
            read_u8(&in, &s.source_type) && read_u8(&in, &s.loader) &&
            read_u8(&in, &s.is_metered) && read_field(&in, &s.file_name) &&
            read_field(&in, &s.source) && read_field(&in, &s.input) &&
            read_field(&in, &s.functions) && read_field(&in, &s.locale) &&
            read_field(&in, &s.time_zone) && reader_done(&in));
    return s;
}

/* Returns the promise of the script's outcome. */
static JSValue begin(const struct run_start *start)
{
    has_old_ledger = start->ledger_version < 3;
    script_limits = start->limits;
    channel_set_metered(start->is_metered);
    heap_limit(JS_GetRuntime(ctx), start->memory_bytes);
    engine_limit_stack(start->stack_bytes);
    console_limit(start->console_bytes);
    clock_seed(start->seed);
    clock_sync(start->wall_ms);
    modules_enable(start->loader);
    if (start->loader != LOADER_NONE)
        rejections_expect_modules();
    hints_set_functions(start->functions);
    if (!globals_start(start->seed, start->locale, start->time_zone))
        failure_report_as(THROW_OPTION, JS_GetException(ctx));

    if (start->input.len) {
        JSValue input = value_decode(start->input);
        if (JS_IsException(input))
            failure_report_as(THROW_SERIALIZATION, JS_GetException(ctx));
        define_global("input", input);
    }
    host_functions_define(start->functions);

    JSValue code = compile(start->file_name, start->source, start->language, start->source_type);
    if (JS_IsException(code))
        failure_report(JS_GetException(ctx));
    JSValue outcome =
        start->source_type == SOURCE_MODULE ? JS_EvalFunction(ctx, code) : result_call_body(code);
    if (JS_IsException(outcome))
        failure_report(JS_GetException(ctx));
    return outcome;
}

void worker_run(void)
{
    struct run_start start = receive_start();
    event_loop_run(begin(&start));
}
