#include "worker/session.h"

#include "worker/calls.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/compile.h"
#include "worker/console.h"
#include "worker/failure.h"
#include "worker/functions.h"
#include "worker/globals.h"
#include "worker/heap.h"
#include "worker/hints.h"
#include "worker/modules.h"
#include "worker/timers.h"
#include "worker/values.h"

struct start {
    uint32_t memory_bytes, stack_bytes, result_bytes, console_bytes, argument_bytes, depth;
    uint8_t seed[WIRE_SEED_BYTES];
    uint64_t wall_ms;
    uint8_t ledger_version, language, source_type, loader;
    struct span file_name, source, input, functions, locale, time_zone;
};

/* The latest rejection that nothing has handled. */
static JSValue unhandled;

static void track_rejection(JSContext *context, JSValueConst promise, JSValueConst reason,
                            JS_BOOL is_handled, void *data)
{
    if (is_handled && !JS_StrictEq(context, promise, unhandled))
        return;
    JS_FreeValue(context, unhandled);
    unhandled = is_handled ? JS_UNDEFINED : JS_DupValue(context, promise);
}

bool session_prepare(void)
{
    if (!engine_new())
        return false;
    unhandled = JS_UNDEFINED;
    JS_SetHostPromiseRejectionTracker(JS_GetRuntime(ctx), track_rejection, NULL);
    typescript_prepare();
    failure_install();
    clock_install();
    timers_install();
    console_install();
    calls_install();
    functions_install();
    define_global("input", JS_UNDEFINED);
    globals_install();
    return true;
}

static struct start receive_start(void)
{
    struct reader in;
    struct start s;
    require(channel_receive(&in) == MSG_START && read_u32(&in, &s.memory_bytes) &&
            read_u32(&in, &s.stack_bytes) && read_u32(&in, &s.result_bytes) &&
            read_u32(&in, &s.console_bytes) && read_u32(&in, &s.argument_bytes) &&
            read_u32(&in, &s.depth) && read_bytes(&in, s.seed, sizeof(s.seed)) &&
            read_u64(&in, &s.wall_ms) && read_u8(&in, &s.ledger_version) &&
            read_u8(&in, &s.language) && read_u8(&in, &s.source_type) && read_u8(&in, &s.loader) &&
            read_field(&in, &s.file_name) && read_field(&in, &s.source) &&
            read_field(&in, &s.input) && read_field(&in, &s.functions) &&
            read_field(&in, &s.locale) && read_field(&in, &s.time_zone) && reader_done(&in));
    return s;
}

static _Noreturn void fail_with_exception(void)
{
    failure_report(JS_GetException(ctx));
}

/* Returns the promise of the script's outcome. */
static JSValue begin(const struct start *start)
{
    JSRuntime *runtime = JS_GetRuntime(ctx);
    has_old_ledger = start->ledger_version < 3;
    heap_limit(runtime, start->memory_bytes);
    engine_limit_stack(start->stack_bytes);
    console_limit(start->console_bytes);
    calls_limit(start->argument_bytes, start->depth);
    failure_limit(start->depth);
    clock_seed(start->seed);
    clock_sync(start->wall_ms);
    modules_enable(start->loader);
    hints_set_functions(start->functions);
    if (!globals_start(start->seed, start->locale, start->time_zone))
        failure_report_as(THROW_OPTION, JS_GetException(ctx));

    if (start->input.len) {
        JSValue input = value_decode(start->input);
        if (JS_IsException(input))
            failure_report_as(THROW_SERIALIZATION, JS_GetException(ctx));
        define_global("input", input);
    }
    functions_define(start->functions);

    JSValue code = compile(start->file_name, start->source, start->language, start->source_type);
    if (JS_IsException(code))
        fail_with_exception();
    JSValue outcome = start->source_type == SOURCE_MODULE
                          ? JS_EvalFunction(ctx, code)
                          : JS_Call(ctx, code, JS_UNDEFINED, 0, NULL);
    if (JS_IsException(outcome))
        fail_with_exception();
    return outcome;
}

static _Noreturn void finish(const struct start *start, JSValue value)
{
    struct buf json = { 0 };
    enum encode_status status = value_encode(
        &json, value, (struct encode_options){ "result", start->result_bytes, start->depth });

    /* Before the result's own faults: a call that sits in the result lacks only its `await`. */
    JSValue unawaited = calls_unawaited();
    if (!JS_IsUndefined(unawaited))
        failure_report_as(THROW_DETACHED, unawaited);
    if (status == ENCODE_UNSUPPORTED)
        failure_throw_serialization("The result is not serializable: %s", json.data);
    if (status == ENCODE_TOO_LARGE)
        failure_throw_serialization("The result exceeds the %u byte size limit (maxResultBytes).",
                                    start->result_bytes);
    if (status != ENCODE_DONE)
        fail_with_exception();

    buf_add_field(channel_begin(MSG_RETURN), buf_span(&json));
    channel_end();
    channel_exit();
}

static void run_microtasks(void)
{
    JSContext *context;
    int rc;
    while ((rc = JS_ExecutePendingJob(JS_GetRuntime(ctx), &context)) > 0) {
    }
    if (rc < 0)
        fail_with_exception();
}

static void await_next_turn(void)
{
    uint64_t due_us, delay_us, wall_ms, turn_end_us;
    timers_next(&due_us, &delay_us);
    /* When nothing can wake the script, an error that went unhandled is the likely reason. */
    if (due_us == WIRE_NO_TIMER && delay_us == WIRE_NO_TIMER && !calls_are_pending() &&
        !JS_IsUndefined(unhandled))
        failure_report(JS_PromiseResult(ctx, unhandled));

    struct buf *out = channel_begin(MSG_IDLE);
    buf_add_u64(out, due_us);
    buf_add_u64(out, delay_us);
    channel_end();

    struct reader in;
    enum message_type type = channel_receive(&in);
    require(read_u64(&in, &wall_ms) && read_u64(&in, &turn_end_us));
    clock_sync(wall_ms);
    timers_start(turn_end_us);
    if (type != MSG_TIMER)
        calls_settle(type, &in);
    else if (!timers_fire())
        fail_with_exception();
}

void session_serve(void)
{
    struct start start = receive_start();
    JSValue outcome = begin(&start);
    for (;; await_next_turn()) {
        run_microtasks();
        JSPromiseStateEnum state = JS_PromiseState(ctx, outcome);
        if (state == JS_PROMISE_FULFILLED)
            finish(&start, JS_PromiseResult(ctx, outcome));
        if (state == JS_PROMISE_REJECTED)
            failure_report(JS_PromiseResult(ctx, outcome));
    }
}
