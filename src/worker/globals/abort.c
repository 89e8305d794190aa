/* AbortController and AbortSignal. A signal has one event, once, so it needs no EventTarget. */
#include "worker/globals/installers.h"

enum slot {
    REASON,    /* Undefined until it is aborted. */
    HANDLER,   /* `onabort`. */
    LISTENERS, /* A Map from each to the signal that removes it. Undefined stands for HANDLER. */
    FOLLOWERS, /* An array of those that any() made from it. */
    HAS_FIRED, /* True from the start of its event, after which no listener is added. */
    SIGNAL,    /* A controller has only this. */
    SLOT_COUNT
};

static JSClassID signal_class, controller_class;
static JSValue set_timeout, map_delete;

static JSValue *slots_of(JSValueConst object)
{
    return JS_GetAnyOpaque(object, &(JSClassID){ 0 });
}

static JSValue *signal_of(JSValueConst value)
{
    return JS_GetOpaque2(ctx, value, signal_class);
}

static JSValue with_slots(JSValue object)
{
    JSValue *slots = js_malloc(ctx, SLOT_COUNT * sizeof(*slots));
    for (size_t i = 0; i < SLOT_COUNT; i++)
        slots[i] = JS_UNDEFINED;
    JS_SetOpaque(object, slots);
    return object;
}

static void finalize(JSRuntime *runtime, JSValue object)
{
    for (size_t i = 0; i < SLOT_COUNT; i++)
        JS_FreeValueRT(runtime, slots_of(object)[i]);
    js_free_rt(runtime, slots_of(object));
}

static void mark_slots(JSRuntime *runtime, JSValueConst object, JS_MarkFunc *mark)
{
    for (size_t i = 0; slots_of(object) && i < SLOT_COUNT; i++)
        JS_MarkValue(runtime, slots_of(object)[i], mark);
}

static JSValue signal_new(void)
{
    JSValue listeners = JS_CallConstructor(ctx, intrinsics[MAP], 0, NULL);
    if (JS_IsException(listeners))
        return listeners;
    JSValue signal = with_slots(JS_NewObjectClass(ctx, (int)signal_class));
    slots_of(signal)[HANDLER] = JS_NULL;
    slots_of(signal)[LISTENERS] = listeners;
    slots_of(signal)[FOLLOWERS] = JS_NewArray(ctx);
    return signal;
}

static bool is_aborted(JSValueConst signal)
{
    return !JS_IsUndefined(slots_of(signal)[REASON]);
}

static JSValue rethrow(JSContext *context, int argc, JSValueConst *argv)
{
    return JS_Throw(context, JS_DupValue(context, argv[0]));
}

/* As in Node, an error in one does not stop the others, and then fails the run. */
static JSValue tell_listener(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                             int magic, JSValue *signal_and_event)
{
    JSValueConst signal = signal_and_event[0], remover = argv[0];
    auto_value JSValue listener =
        JS_DupValue(context, JS_IsUndefined(argv[1]) ? slots_of(signal)[HANDLER] : argv[1]);
    if (!JS_IsObject(listener) || (JS_IsObject(remover) && is_aborted(remover)))
        return JS_UNDEFINED;
    auto_value JSValue result = JS_IsFunction(context, listener)
                                    ? JS_Call(context, listener, signal, 1, &signal_and_event[1])
                                    : method_call(listener, "handleEvent", 1, &signal_and_event[1]);
    if (JS_IsException(result)) {
        result = JS_GetException(context);
        JS_EnqueueJob(context, rethrow, 1, &result);
    }
    return JS_UNDEFINED;
}

static bool tell_listeners(JSValueConst signal)
{
    slots_of(signal)[HAS_FIRED] = JS_TRUE;
    auto_value JSValue event = JS_NewObject(ctx);
    define_plain(event, "type", JS_NewString(ctx, "abort"));
    define_plain(event, "target", JS_DupValue(ctx, signal));
    define_plain(event, "currentTarget", JS_DupValue(ctx, signal));
    auto_value JSValue tell =
        JS_NewCFunctionData(ctx, tell_listener, 2, 0, 2, (JSValue[]){ signal, event });
    return !JS_IsException(intrinsic_call(MAP_FOR_EACH, slots_of(signal)[LISTENERS], 1, &tell));
}

static void mark_aborted(JSValueConst signal, JSValueConst reason, JSValueConst marked)
{
    if (is_aborted(signal))
        return;
    slots_of(signal)[REASON] = JS_DupValue(ctx, reason);
    array_push(marked, JS_DupValue(ctx, signal));
}

/* Every signal that follows it is aborted before any listener hears. */
static JSValue signal_abort(JSValueConst signal, JSValueConst given)
{
    auto_value JSValue reason = JS_IsUndefined(given)
                                    ? dom_exception_new("AbortError", "This operation was aborted")
                                    : JS_DupValue(ctx, given);
    auto_value JSValue marked = JS_NewArray(ctx);
    uint32_t count = 0, follower_count;
    mark_aborted(signal, reason, marked);
    for (uint32_t i = 0; length_read(marked, &count) && i < count; i++) {
        auto_value JSValue one = JS_GetPropertyUint32(ctx, marked, i);
        JSValueConst followers = slots_of(one)[FOLLOWERS];
        for (uint32_t j = 0; length_read(followers, &follower_count) && j < follower_count; j++) {
            auto_value JSValue follower = JS_GetPropertyUint32(ctx, followers, j);
            mark_aborted(follower, reason, marked);
        }
    }
    for (uint32_t i = 0; i < count; i++) {
        auto_value JSValue one = JS_GetPropertyUint32(ctx, marked, i);
        if (!tell_listeners(one))
            return JS_EXCEPTION;
    }
    return JS_UNDEFINED;
}

static JSValue get_aborted(JSContext *context, JSValueConst self)
{
    return signal_of(self) ? JS_NewBool(context, is_aborted(self)) : JS_EXCEPTION;
}

static JSValue get_slot(JSContext *context, JSValueConst self, int slot)
{
    JSValue *slots = JS_GetOpaque2(context, self, slot == SIGNAL ? controller_class : signal_class);
    return slots ? JS_DupValue(context, slots[slot]) : JS_EXCEPTION;
}

static JSValue add_to_listeners(JSValueConst signal, JSValueConst listener, JSValueConst remover)
{
    if (JS_IsBool(slots_of(signal)[HAS_FIRED]))
        return JS_UNDEFINED;
    auto_value JSValue map =
        intrinsic_call(MAP_SET, slots_of(signal)[LISTENERS], 2, (JSValue[]){ listener, remover });
    return JS_IsException(map) ? JS_EXCEPTION : JS_UNDEFINED;
}

static JSValue set_handler(JSContext *context, JSValueConst self, JSValueConst handler, int slot)
{
    if (!signal_of(self))
        return JS_EXCEPTION;
    JS_FreeValue(context, slots_of(self)[slot]);
    slots_of(self)[slot] =
        JS_IsFunction(context, handler) ? JS_DupValue(context, handler) : JS_NULL;
    return add_to_listeners(self, JS_UNDEFINED, JS_UNDEFINED);
}

static JSValue change_listener(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                               int adds)
{
    auto_text struct span type = signal_of(self) ? text_of(argv[0]) : (struct span){ 0 };
    if (!type.data)
        return JS_EXCEPTION;
    if (!JS_IsObject(argv[1]) && !JS_IsUndefined(argv[1]) && !JS_IsNull(argv[1]))
        return JS_ThrowTypeError(context, "a listener must be a function");
    if (!span_is(type, "abort") || !JS_IsObject(argv[1]))
        return JS_UNDEFINED;
    if (!adds)
        return JS_IsException(JS_Call(context, map_delete, slots_of(self)[LISTENERS], 1, &argv[1]))
                   ? JS_EXCEPTION
                   : JS_UNDEFINED;
    auto_value JSValue remover =
        JS_IsObject(ARGUMENT(2)) ? JS_GetPropertyStr(context, argv[2], "signal") : JS_UNDEFINED;
    if (JS_IsException(remover) || (!JS_IsUndefined(remover) && !signal_of(remover)))
        return JS_EXCEPTION;
    return add_to_listeners(self, argv[1], remover);
}

static JSValue throw_if_aborted(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    if (!signal_of(self))
        return JS_EXCEPTION;
    return is_aborted(self) ? rethrow(context, 1, &slots_of(self)[REASON]) : JS_UNDEFINED;
}

static JSValue new_aborted(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue signal = signal_new();
    return JS_IsException(signal) || JS_IsException(signal_abort(signal, ARGUMENT(0)))
               ? JS_EXCEPTION
               : take_value(&signal);
}

static JSValue time_out(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                        int magic, JSValue *signal_and_reason)
{
    return signal_abort(signal_and_reason[0], signal_and_reason[1]);
}

static JSValue new_timed(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    double delay_ms;
    if (JS_ToFloat64(context, &delay_ms, argv[0]) < 0)
        return JS_EXCEPTION;
    if (!(delay_ms >= 0))
        return JS_ThrowTypeError(context, "AbortSignal.timeout needs a number of milliseconds");
    auto_value JSValue signal = signal_new();
    if (JS_IsException(signal) || delay_ms > INT32_MAX)
        return take_value(&signal);
    /* Made now, so that its stack says which signal it was. */
    auto_value JSValue reason =
        dom_exception_new("TimeoutError", "The operation was aborted due to timeout");
    auto_value JSValue fire =
        JS_NewCFunctionData(context, time_out, 0, 0, 2, (JSValue[]){ signal, reason });
    JSValue timer = JS_Call(context, set_timeout, JS_UNDEFINED, 2,
                            (JSValue[]){ fire, JS_NewFloat64(context, delay_ms) });
    return JS_IsException(timer) ? timer : take_value(&signal);
}

static bool follow(JSValueConst source, void *data)
{
    JSValueConst signal = *(JSValue *)data;
    if (!signal_of(source))
        return false;
    if (is_aborted(source))
        return !JS_IsException(signal_abort(signal, slots_of(source)[REASON]));
    array_push(slots_of(source)[FOLLOWERS], JS_DupValue(ctx, signal));
    return true;
}

static JSValue new_following(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_value JSValue signal = signal_new();
    return !JS_IsException(signal) && iterate(argv[0], follow, &signal) ? take_value(&signal)
                                                                        : JS_EXCEPTION;
}

static JSValue refuse_signal(JSContext *context, JSValueConst target, int argc, JSValueConst *argv)
{
    return JS_ThrowTypeError(context,
                             "Illegal constructor: a signal comes from an AbortController");
}

static JSValue controller_new(JSContext *context, JSValueConst target, int argc, JSValueConst *argv)
{
    auto_value JSValue usual = JS_GetClassProto(context, controller_class);
    auto_value JSValue prototype = prototype_for(target, usual);
    JSValue signal = JS_IsException(prototype) ? prototype : signal_new();
    if (JS_IsException(signal))
        return signal;
    JSValue controller = with_slots(JS_NewObjectProtoClass(context, prototype, controller_class));
    slots_of(controller)[SIGNAL] = signal;
    return controller;
}

static JSValue controller_abort(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    const JSValue *slots = JS_GetOpaque2(context, self, controller_class);
    return slots ? signal_abort(slots[SIGNAL], ARGUMENT(0)) : JS_EXCEPTION;
}

void abort_install(void)
{
    static const JSClassDef signal = { "AbortSignal", finalize, mark_slots };
    static const JSClassDef controller = { "AbortController", finalize, mark_slots };
    static const JSCFunctionListEntry of_signal[] = {
        JS_CGETSET_DEF("aborted", get_aborted, NULL),
        JS_CGETSET_MAGIC_DEF("reason", get_slot, NULL, REASON),
        JS_CGETSET_MAGIC_DEF("onabort", get_slot, set_handler, HANDLER),
        JS_CFUNC_MAGIC_DEF("addEventListener", 2, change_listener, true),
        JS_CFUNC_MAGIC_DEF("removeEventListener", 2, change_listener, false),
        JS_CFUNC_DEF("throwIfAborted", 0, throw_if_aborted),
        TAG_DEF("AbortSignal"),
    };
    static const JSCFunctionListEntry statics[] = {
        JS_CFUNC_DEF("abort", 0, new_aborted),
        JS_CFUNC_DEF("any", 1, new_following),
        JS_CFUNC_DEF("timeout", 1, new_timed),
    };
    static const JSCFunctionListEntry of_controller[] = {
        JS_CGETSET_MAGIC_DEF("signal", get_slot, NULL, SIGNAL),
        JS_CFUNC_DEF("abort", 0, controller_abort),
        TAG_DEF("AbortController"),
    };
    set_timeout = engine_evaluate("setTimeout");
    map_delete = engine_evaluate("Map.prototype.delete");

    JSValue prototype = JS_NewObject(ctx);
    class_define(&signal_class, &signal, prototype, of_signal, ARRAY_LEN(of_signal));
    JS_SetPropertyFunctionList(ctx, constructor_define("AbortSignal", refuse_signal, prototype),
                               statics, ARRAY_LEN(statics));
    prototype = JS_NewObject(ctx);
    class_define(&controller_class, &controller, prototype, of_controller,
                 ARRAY_LEN(of_controller));
    constructor_define("AbortController", controller_new, prototype);
}
