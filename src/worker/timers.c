#include "worker/timers.h"

#include "worker/calls.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/engine.h"
#include "worker/interval_clearing.h"
#include "worker/races.h"
#include "worker/timer_callbacks.h"
#include "worker/turn.h"

/*
 * How many timers in a row, each set by the last, are fired early in search of a call. The short
 * chain is for leftover timers, and for those that have gone past the run's timeout.
 */
enum {
    MAX_CHAIN_LENGTH = 1000,
    MAX_SHORT_CHAIN_LENGTH = 10
};

/* A shorter timer is more likely to put work off than to guard it, and costs little time. */
enum {
    MIN_GUARD_MS = 1000
};

struct timer {
    uint64_t due_us; /* Until it starts, the delay. */
    uint64_t sequence;
    uint64_t earliest_wall_us;
    uint32_t id;
    uint32_t interval_ms; /* Zero if it fires once. */
    uint32_t interval;    /* Itself if it repeats, or else the one whose tick set it, or zero. */
    uint32_t chain_length;
    uint32_t delay_ms;
    size_t earlier_calls;      /* How many the script had made when the timer before it fired. */
    bool was_settled_at_start; /* As race_is_settled_for() said when its delay began. */
};

/* Binary heaps. A cleared timer stays in them until it reaches the top, or a sweep. */
static struct buf started, unstarted;
static uint64_t last_sequence, last_sequence_before_early;
static uint32_t last_id;
static size_t cleared_since_sweep;
static uint32_t run_timeout_ms;
static size_t calls_before_firing;

/* When the last turn ended, and the last timer that had been set by then. */
static uint64_t last_turn_end_us, last_started_sequence;
/* The same, as they were when the body returned. */
static uint64_t return_us, last_sequence_before_return;
static uint64_t last_sequence_at_return;

/* By id, [callback, ...arguments] for each timer that has not been cleared. Null once stopped. */
static JSValue callbacks;

/* By id, the callback of each of them that may clear an interval, or is draining a queue. */
static JSValue clearers;
static size_t clearer_count;

static bool comes_before(const struct timer *a, const struct timer *b)
{
    return a->due_us != b->due_us ? a->due_us < b->due_us : a->sequence < b->sequence;
}

static void heap_push(struct buf *heap, struct timer timer)
{
    size_t at = buf_count(heap, struct timer);
    buf_add(heap, &timer, sizeof(timer));
    require_memory(!heap->failed);
    struct timer *timers = buf_items(heap, struct timer);
    for (; at && comes_before(&timer, &timers[(at - 1) / 2]); at = (at - 1) / 2)
        timers[at] = timers[(at - 1) / 2];
    timers[at] = timer;
}

static struct timer heap_pop(struct buf *heap)
{
    struct timer *timers = buf_items(heap, struct timer);
    size_t count = buf_count(heap, struct timer) - 1, at = 0;
    struct timer first = timers[0], last = timers[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && comes_before(&timers[child + 1], &timers[child]))
            child++;
        if (!comes_before(&timers[child], &last))
            break;
        timers[at] = timers[child];
    }
    timers[at] = last;
    buf_truncate(heap, count * sizeof(struct timer));
    return first;
}

static bool is_set(const struct timer *timer)
{
    auto_value JSValue callback = JS_GetPropertyUint32(ctx, callbacks, timer->id);
    return JS_IsObject(callback);
}

static uint64_t heap_earliest(struct buf *heap)
{
    for (; heap->len; heap_pop(heap))
        if (is_set(buf_items(heap, struct timer)))
            return buf_items(heap, struct timer)->due_us;
    return WIRE_NO_TIMER;
}

static void heap_sweep(struct buf *heap)
{
    auto_buf struct buf old = *heap;
    *heap = (struct buf){ 0 };
    for (size_t i = 0; i < buf_count(&old, struct timer); i++)
        if (is_set(&buf_items(&old, struct timer)[i]))
            heap_push(heap, buf_items(&old, struct timer)[i]);
}

static void schedule(uint32_t id, uint32_t delay_ms, bool repeats)
{
    uint64_t delay_us = (uint64_t)delay_ms * 1000;
    heap_push(&unstarted, (struct timer){ .due_us = delay_us,
                                          .sequence = ++last_sequence,
                                          .earliest_wall_us = clock_wall_us() + delay_us,
                                          .id = id,
                                          .interval_ms = repeats ? delay_ms : 0,
                                          .interval = repeats ? id : turn.interval,
                                          .chain_length = turn.chain_length,
                                          .delay_ms = delay_ms,
                                          .earlier_calls = calls_before_firing });
}

static void forget_clearer(uint32_t id)
{
    JSAtom atom = JS_NewAtomUInt32(ctx, id);
    if (JS_HasProperty(ctx, clearers, atom) > 0) {
        JS_DeleteProperty(ctx, clearers, atom, 0);
        clearer_count--;
    }
    JS_FreeAtom(ctx, atom);
}

static void forget(uint32_t id)
{
    JSAtom atom = JS_NewAtomUInt32(ctx, id);
    JS_DeleteProperty(ctx, callbacks, atom, 0);
    JS_FreeAtom(ctx, atom);
    forget_clearer(id);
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
    if (!has_old_ledger &&
        (may_clear_interval(argv[0]) || (repeats && callback_takes_from_queue(argv[0])))) {
        JS_DefinePropertyValueUint32(context, clearers, last_id, JS_DupValue(context, argv[0]),
                                     JS_PROP_C_W_E);
        clearer_count++;
    }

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
    clearers = JS_NewObjectProto(ctx, JS_NULL);
}

void timers_limit(uint32_t timeout_ms)
{
    run_timeout_ms = timeout_ms;
}

void timers_note_return(void)
{
    return_us = last_turn_end_us;
    last_sequence_at_return = last_sequence;
    last_sequence_before_return = last_started_sequence;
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
        struct timer timer = heap_pop(&unstarted);
        auto_value JSValue function = function_of(&timer);
        timer.due_us += turn_end_us;
        timer.was_settled_at_start = race_is_settled_for(function);
        heap_push(&started, timer);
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
    return heap_pop(&started);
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
    turn_enter_timer(timer.interval, parts[0]);
    turn.may_be_guard = body_has_returned && !callback_may_call_host(parts[0]);
    auto_value JSValue result = JS_Call(ctx, parts[0], JS_UNDEFINED, (int)count - 1, parts + 1);
    js_free(ctx, parts);
    turn_leave_timer();
    return !JS_IsException(result);
}

/* A tick before the return does not count: the body may have filled the queue since. */
static bool follows_idle_tick(const struct timer *timer)
{
    return timer->sequence > last_sequence_at_return && timer->earlier_calls == calls_count() &&
           !calls_are_pending();
}

/* Keeps a heartbeat, or a queue that has run dry, from holding the run. True if it is dropped. */
static bool drop_if_endless(const struct timer *timer)
{
    auto_value JSValue function = function_of(timer);
    if (!body_has_returned)
        return false;
    bool is_draining = callback_takes_from_queue(function) && !follows_idle_tick(timer);
    if (is_draining)
        return false;
    if (timer->interval_ms && !may_clear_interval(function))
        forget_clearer(timer->id);
    if (!callback_repeats_for_ever(function))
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

/* It was set before something that the body waited for, and ends in an error or comes too late. */
static bool is_leftover_guard(const struct timer *timer)
{
    if (timer->interval || timer->sequence > last_sequence_before_return)
        return false;
    auto_value JSValue function = function_of(timer);
    return timer->delay_ms >= run_timeout_ms || callback_always_throws(function);
}

/* As in `setTimeout(() => save().catch(reject)); resolve()`, which guards and polls nothing. */
static bool only_puts_work_off(const struct timer *timer, JSValueConst function)
{
    bool is_guard = timer->delay_ms >= MIN_GUARD_MS && !timer->was_settled_at_start;
    return !is_guard && race_is_settled_for(function) && !callback_sets_timer(function);
}

/* Whether it belongs to an interval that nothing clears, or serves a promise that nobody wants. */
static bool is_leftover(const struct timer *timer)
{
    if (timers_is_uncleared(timer->interval))
        return !timers_can_clear_interval();
    auto_value JSValue function = function_of(timer);
    return race_has_left_behind(function) && !only_puts_work_off(timer, function);
}

static bool ends_its_chain(const struct timer *timer, bool is_leftover)
{
    bool is_too_late = timer->due_us > return_us + (uint64_t)run_timeout_ms * 1000;
    bool is_short = is_leftover || is_too_late;
    return timer->chain_length >= (is_short ? MAX_SHORT_CHAIN_LENGTH : MAX_CHAIN_LENGTH);
}

bool timers_fire_early(uint64_t *clock_us)
{
    timers_start(*clock_us);
    struct timer timer = take_earliest();
    if (timer.sequence <= last_sequence_before_early)
        timer.chain_length = 0;

    if (drop_if_endless(&timer))
        return true;

    bool is_guard = is_leftover_guard(&timer);
    bool leftover = is_guard || is_leftover(&timer);
    *clock_us = MAX(*clock_us, timer.due_us);
    turn_begin_early(*clock_us, timer.chain_length + 1, leftover);
    turn.is_leftover_guard = is_guard;
    if (!ends_its_chain(&timer, leftover))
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

bool timers_can_clear_interval(void)
{
    auto_keys struct keys ids = { 0 };
    if (clearer_count == 0 || !keys_read(&ids, clearers, JS_GPN_STRING_MASK))
        return false;
    for (uint32_t i = 0; i < ids.count; i++) {
        auto_value JSValue callback = JS_GetProperty(ctx, clearers, ids.items[i].atom);
        if (!race_has_left_behind(callback))
            return true;
    }
    return false;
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
