#include "worker/timers.h"

#include "worker/calls.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/engine.h"
#include "worker/leftover_timers.h"
#include "worker/races.h"
#include "worker/timer_callbacks.h"
#include "worker/turn.h"

/* Two heaps. A cleared timer stays in its heap until it reaches the top, or until a sweep. */
static struct buf started, unstarted;
static uint64_t last_sequence, last_sequence_before_early;
static uint32_t last_id;
static size_t cleared_since_sweep;
static size_t calls_before_firing;

/* When the last turn ended, and the last timer that had been set by then. */
static uint64_t last_turn_end_us, last_started_sequence;

/* By id, [callback, ...arguments] for each timer that has not been cleared. Null once stopped. */
static JSValue callbacks;

static bool is_set(const struct timer *timer)
{
    auto_value JSValue callback = JS_GetPropertyUint32(ctx, callbacks, timer->id);
    return JS_IsObject(callback);
}

static uint64_t heap_earliest(struct buf *heap)
{
    for (; heap->len; timer_heap_pop(heap))
        if (is_set(buf_items(heap, struct timer)))
            return buf_items(heap, struct timer)->due_us;
    return WIRE_NO_TIMER;
}

static void heap_sweep(struct buf *heap)
{
    auto_buf struct buf old = *heap;
    *heap = (struct buf){ 0 };
    buf_each(&old, struct timer, timer)
        if (is_set(timer))
            timer_heap_push(heap, *timer);
}

static void schedule(uint32_t id, uint32_t delay_ms, bool repeats)
{
    uint64_t delay_us = (uint64_t)delay_ms * 1000;
    timer_heap_push(&unstarted, (struct timer){ .due_us = delay_us,
                                                .sequence = ++last_sequence,
                                                .earliest_wall_us = clock_wall_us() + delay_us,
                                                .id = id,
                                                .interval_ms = repeats ? delay_ms : 0,
                                                .interval = repeats ? id : turn.interval,
                                                .chain_length = turn.chain_length,
                                                .delay_ms = delay_ms,
                                                .earlier_calls = calls_before_firing });
}

static void forget(uint32_t id)
{
    auto_atom JSAtom atom = JS_NewAtomUInt32(ctx, id);
    JS_DeleteProperty(ctx, callbacks, atom, 0);
    leftovers_forget(id);
}

static JSValue set_timer(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                         int repeats)
{
    if (!JS_IsFunction(context, argv[0]))
        return JS_ThrowTypeError(context, "a timer's callback must be a function");
    double delay_ms;
    if (JS_ToFloat64(context, &delay_ms, argv[1]) < 0)
        return JS_EXCEPTION;

    JSValue callback = JS_NewArray(context);
    for (int from = 0, to = 0; from < argc; from++)
        if (from != 1)
            JS_DefinePropertyValueUint32(context, callback, (uint32_t)to++,
                                         JS_DupValue(context, argv[from]), JS_PROP_C_W_E);
    JS_DefinePropertyValueUint32(context, callbacks, ++last_id, callback, JS_PROP_C_W_E);
    leftovers_note_timer(last_id, argv[0], repeats);

    /* As in Node, a delay outside this range is 1 ms. */
    schedule(last_id, delay_ms >= 1 && delay_ms <= INT32_MAX ? (uint32_t)delay_ms : 1, repeats);
    return JS_NewUint32(context, last_id);
}

static JSValue clear_timer(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    uint32_t id;
    if (JS_ToUint32(context, &id, argv[0]) < 0)
        return JS_EXCEPTION;
    forget(id);
    if (++cleared_since_sweep > (started.len + unstarted.len) / sizeof(struct timer) / 2) {
        cleared_since_sweep = 0;
        heap_sweep(&started);
        heap_sweep(&unstarted);
    }
    return JS_UNDEFINED;
}

static JSValue run_microtask(JSContext *context, int argc, JSValueConst *argv)
{
    return JS_Call(context, argv[0], JS_UNDEFINED, 0, NULL);
}

static JSValue queue_microtask(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    if (!JS_IsFunction(context, argv[0]))
        return JS_ThrowTypeError(context, "queueMicrotask needs a function");
    return JS_EnqueueJob(context, run_microtask, 1, argv) < 0 ? JS_EXCEPTION : JS_UNDEFINED;
}

void timers_install(void)
{
    static const JSCFunctionListEntry functions[] = {
        JS_CFUNC_MAGIC_DEF("setTimeout", 2, set_timer, false),
        JS_CFUNC_MAGIC_DEF("setInterval", 2, set_timer, true),
        JS_CFUNC_DEF("clearTimeout", 1, clear_timer),
        JS_CFUNC_DEF("clearInterval", 1, clear_timer),
        JS_CFUNC_DEF("queueMicrotask", 1, queue_microtask),
    };
    auto_value JSValue global = JS_GetGlobalObject(ctx);
    JS_SetPropertyFunctionList(ctx, global, functions, ARRAY_LEN(functions));
    callbacks = JS_NewObjectProto(ctx, JS_NULL);
    leftovers_install();
}

void timers_note_return(void)
{
    leftovers_note_return(last_turn_end_us, last_started_sequence, last_sequence);
}

bool timers_were_used(void)
{
    return last_id > 0;
}

static JSValue function_of(const struct timer *timer)
{
    auto_value JSValue callback = JS_GetPropertyUint32(ctx, callbacks, timer->id);
    return JS_GetPropertyUint32(ctx, callback, 0);
}

void timers_next(uint64_t *due_us, uint64_t *delay_us)
{
    *due_us = heap_earliest(&started);
    *delay_us = heap_earliest(&unstarted);
}

void timers_start(uint64_t turn_end_us)
{
    while (heap_earliest(&unstarted) != WIRE_NO_TIMER) {
        struct timer timer = timer_heap_pop(&unstarted);
        auto_value JSValue function = function_of(&timer);
        timer.due_us += turn_end_us;
        timer.was_settled_at_start = race_is_settled_for(function);
        timer_heap_push(&started, timer);
    }
    last_turn_end_us = turn_end_us;
    last_started_sequence = last_sequence;
}

bool timers_are_set(void)
{
    return heap_earliest(&started) != WIRE_NO_TIMER || heap_earliest(&unstarted) != WIRE_NO_TIMER;
}

static struct timer take_earliest(void)
{
    require(heap_earliest(&started) != WIRE_NO_TIMER);
    return timer_heap_pop(&started);
}

static bool fire(struct timer timer)
{
    clock_advance_to(timer.earliest_wall_us);
    calls_before_firing = calls_count();

    auto_value JSValue callback = JS_GetPropertyUint32(ctx, callbacks, timer.id);
    if (timer.interval_ms)
        schedule(timer.id, timer.interval_ms, true);
    else
        forget(timer.id);

    uint32_t count;
    JS_ToUint32(ctx, &count, JS_GetPropertyStr(ctx, callback, "length"));
    JSValue *parts = js_malloc(ctx, count * sizeof(*parts));
    for (uint32_t i = 0; i < count; i++) {
        parts[i] = JS_GetPropertyUint32(ctx, callback, i);
        JS_FreeValue(ctx, parts[i]); /* `callback` keeps it alive. */
    }

    turn.interval = timer.interval;
    turn.in_timer_callback = true;
    turn.callback = parts[0];
    turn.may_be_guard = body_has_returned && !callback_may_call_host(parts[0]);
    auto_value JSValue result = JS_Call(ctx, parts[0], JS_UNDEFINED, (int)count - 1, parts + 1);
    js_free(ctx, parts);
    turn.in_timer_callback = false;
    /* What runs next may be the body, whose work is its own whatever woke it. */
    if (!body_has_returned)
        turn.interval = 0;
    return !JS_IsException(result);
}

/* Keeps a heartbeat, or a queue that has run dry, from holding the run. True if it is dropped. */
static bool drop_if_endless(const struct timer *timer)
{
    auto_value JSValue function = function_of(timer);
    if (!leftovers_is_endless(timer, function))
        return false;
    forget(timer->id);
    turn_warn(JS_UNDEFINED, "A timer was dropped after the script had returned, since it sets "
                            "itself again for ever.");
    return true;
}

bool timers_fire(void)
{
    struct timer timer = take_earliest();
    return drop_if_endless(&timer) || fire(timer);
}

void timers_begin_early(void)
{
    last_sequence_before_early = last_sequence;
}

static enum leftover_kind leftover_kind_of(const struct timer *timer)
{
    auto_value JSValue function = function_of(timer);
    return leftovers_classify(timer, function, timers_is_uncleared(timer->interval));
}

bool timers_fire_early(uint64_t *clock_us)
{
    timers_start(*clock_us);
    struct timer timer = take_earliest();
    if (timer.sequence <= last_sequence_before_early)
        timer.chain_length = 0;

    if (drop_if_endless(&timer))
        return true;

    enum leftover_kind kind = leftover_kind_of(&timer);
    bool leftover = kind != NOT_LEFTOVER;
    *clock_us = MAX(*clock_us, timer.due_us);
    turn_begin_early(*clock_us, timer.chain_length + 1, leftover);
    turn.is_leftover_guard = kind == LEFTOVER_GUARD;
    if (!leftovers_ends_chain(&timer, leftover))
        return fire(timer);

    if (leftover) {
        timers_stop(timer.id);
        return true;
    }
    forget(timer.id);
    turn_warn(JS_UNDEFINED,
              "A timer was dropped after the script had returned, since %u in a row "
              "had made no call.",
              timer.chain_length);
    return true;
}

bool timers_is_uncleared(uint32_t interval)
{
    auto_value JSValue callback = JS_GetPropertyUint32(ctx, callbacks, interval);
    return !JS_IsUndefined(callback);
}

void timers_stop(uint32_t interval)
{
    if (timers_is_uncleared(interval))
        JS_SetPropertyUint32(ctx, callbacks, interval, JS_NULL);
}
