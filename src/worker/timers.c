#include "worker/timers.h"

#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/engine.h"

struct timer {
    uint64_t due_us; /* Until it starts, the delay. */
    uint64_t sequence;
    uint64_t earliest_wall_us;
    uint32_t id;
    uint32_t interval_ms; /* Zero if it fires once. */
};

/* Binary heaps. A cleared timer stays in them until it reaches the top, or a sweep. */
static struct buf started, unstarted;
static uint64_t last_sequence;
static uint32_t last_id;
static size_t cleared_since_sweep;

/* By id, [callback, ...arguments] for each timer that has not been cleared. */
static JSValue callbacks;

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
    return !JS_IsUndefined(callback);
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
    heap_push(&unstarted, (struct timer){ delay_us, ++last_sequence, clock_wall_us() + delay_us, id,
                                          repeats ? delay_ms : 0 });
}

static void forget(uint32_t id)
{
    JSAtom atom = JS_NewAtomUInt32(ctx, id);
    JS_DeleteProperty(ctx, callbacks, atom, 0);
    JS_FreeAtom(ctx, atom);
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
        timer.due_us += turn_end_us;
        heap_push(&started, timer);
    }
}

bool timers_fire(void)
{
    require(heap_earliest(&started) != WIRE_NO_TIMER);
    struct timer timer = heap_pop(&started);
    clock_advance_to(timer.earliest_wall_us);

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
    auto_value JSValue result = JS_Call(ctx, parts[0], JS_UNDEFINED, (int)count - 1, parts + 1);
    js_free(ctx, parts);
    return !JS_IsException(result);
}
