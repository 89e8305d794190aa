#include "worker/calls.h"

#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/failure.h"
#include "worker/leftover_timers.h"
#include "worker/races.h"
#include "worker/timers.h"
#include "worker/turn.h"
#include "worker/values.h"

#include <sys/queue.h>

/* It lives until it is answered, or for good if it is never awaited. */
struct pending_call {
    TAILQ_ENTRY(pending_call) link;
    JSValue name;
    JSValue arguments; /* Their JSON, as it was when the script made the call. */
    JSValue error;     /* Made at the call, so that a rejection's stack points there. */
    JSValue resolvers[2];
    uint32_t index;
    uint32_t interval;         /* The one whose tick led to it, or zero. */
    JSValue leftover_callback; /* The callback of the leftover timer that made it, or undefined. */
    bool is_of_leftover_timer, is_of_leftover_guard;
    bool lost_race, given_up;
    struct watch *watch;
};

/* The promise-like object that the script holds for a call. */
struct function_handle {
    struct pending_call *unsent;
    JSValue promise;
};

static TAILQ_HEAD(, pending_call) unsent = TAILQ_HEAD_INITIALIZER(unsent);
static TAILQ_HEAD(calls, pending_call) pending = TAILQ_HEAD_INITIALIZER(pending);
static struct buf sent; /* By index, less one: the call, until it is answered. */
static size_t wanted_answer_count;
static JSClassID handle_class;

static void call_free(struct pending_call *call)
{
    JS_FreeValue(ctx, call->name);
    JS_FreeValue(ctx, call->arguments);
    JS_FreeValue(ctx, call->error);
    JS_FreeValue(ctx, call->resolvers[0]);
    JS_FreeValue(ctx, call->resolvers[1]);
    JS_FreeValue(ctx, call->leftover_callback);
    js_free(ctx, call);
}

static JSValue encode_arguments(JSValueConst name, int argc, JSValueConst *argv)
{
    auto_value JSValue list = JS_NewArray(ctx);
    for (int i = 0; i < argc; i++)
        JS_DefinePropertyValueUint32(ctx, list, (uint32_t)i, JS_DupValue(ctx, argv[i]),
                                     JS_PROP_C_W_E);
    auto_buf struct buf json = { 0 };
    /* The list itself is not the script's, so it does not count towards the depth. */
    struct encode_options options = { "arguments", script_limits.argument_bytes,
                                      script_limits.depth + 1 };
    enum encode_status status = value_encode(&json, list, options);
    if (status == ENCODE_THREW)
        return JS_EXCEPTION;
    if (status == ENCODE_UNSUPPORTED) {
        auto_text struct span text = text_of(name);
        return failure_throw_serialization("The arguments of %.200s are not serializable: %s",
                                           text.data, json.data);
    }
    return string_of(status == ENCODE_DONE ? buf_span(&json) : span_of(""));
}

static void call_send(struct pending_call *call, enum wire_call_kind kind)
{
    auto_value JSValue arguments = take_value(&call->arguments);
    auto_text struct span name = text_of(call->name);
    auto_text struct span json = text_of(arguments);
    uint32_t line = failure_line(call->error);
    struct buf *out = channel_begin(MSG_CALL);
    buf_add_u8(out, (uint8_t)kind);
    buf_add_field(out, name);
    buf_add_field(out, json);
    if (line)
        buf_add_u32(out, line);
    channel_end();
    buf_add(&sent, &call, sizeof(struct pending_call *));
    require_memory(!sent.failed);
    call->index = (uint32_t)buf_count(&sent, struct pending_call *);
    call->interval = turn.interval;
    call->is_of_leftover_timer = turn.is_leftover;
    call->is_of_leftover_guard = turn.is_leftover_guard;
    TAILQ_INSERT_TAIL(&pending, call, link);
}

/* Returns the answered call, which the caller frees, and its value or else an exception. */
static struct pending_call *read_answer(enum message_type type, struct reader *in, JSValue *outcome)
{
    uint32_t index;
    struct span first, message, name;
    require(read_u32(in, &index) && read_field(in, &first));
    require(index >= 1 && index <= buf_count(&sent, struct pending_call *));
    struct pending_call *call = take_pointer(&buf_items(&sent, struct pending_call *)[index - 1]);
    require(call);
    TAILQ_REMOVE(&pending, call, link);
    wanted_answer_count += !call->given_up;

    if (type == MSG_REJECT) {
        require(read_field(in, &message) && read_field(in, &name));
        if (name.len)
            define_hidden(call->error, "name", string_of(name));
        define_plain(call->error, "message", string_of(message));
        define_plain(call->error, "code", string_of(first));
        failure_mark_call(call->error, index);
        *outcome = JS_Throw(ctx, take_value(&call->error));
    } else if (JS_IsException(*outcome = value_decode(first))) {
        auto_value JSValue cause = JS_GetException(ctx);
        auto_buf struct buf words = { 0 };
        property_add_text(&words, cause, "message");
        failure_throw_serialization("A host function's value cannot be read: %.*s",
                                    SPAN_ARGS(buf_span(&words)));
        /* The call has had its effect, so a script that caught this might make it again. */
        if (!has_old_ledger)
            failure_report(JS_GetException(ctx));
    }
    return call;
}

void calls_report_abandoned(enum watch_moment moment)
{
    bool may_have_timeouts = !has_old_ledger && timers_were_used();
    if (!may_have_timeouts) {
        abandoned_forget_all();
        return;
    }

    struct pending_call *call = TAILQ_LAST(&pending, calls);
    for (; call; call = TAILQ_PREV(call, calls, link)) {
        if (call->watch && moment != WATCH_BEFORE_TIMER)
            break;
        abandoned_watch(&call->watch, call->index, call->resolvers[0]);
    }
    abandoned_report(moment);
}

void calls_settle(enum message_type type, struct reader *in)
{
    auto_value JSValue outcome = JS_UNDEFINED;
    struct pending_call *call = read_answer(type, in, &outcome);
    if (timers_is_uncleared(call->interval))
        turn_continue_tick(call->interval, call->given_up);
    /* Also before the script's first timer, because this very turn may set that. */
    abandoned_watch(&call->watch, call->index, call->resolvers[0]);
    bool rejected = JS_IsException(outcome);
    if (rejected)
        outcome = JS_GetException(ctx);
    JS_FreeValue(ctx, JS_Call(ctx, call->resolvers[rejected], JS_UNDEFINED, 1, &outcome));
    call_free(call);
}

static JSValue await_answer(const struct pending_call *call)
{
    struct reader in;
    enum message_type type = channel_receive(&in);
    uint64_t wall_ms, turn_end_us;
    require((type == MSG_FULFIL || type == MSG_REJECT) && read_u64(&in, &wall_ms) &&
            read_u64(&in, &turn_end_us));
    clock_sync(wall_ms);

    JSValue outcome;
    struct pending_call *answered = read_answer(type, &in, &outcome);
    require(answered == call);
    call_free(answered);
    return outcome;
}

/* False if it threw. */
static bool handle_send(struct function_handle *handle)
{
    JSValue resolvers[2];
    JSValue promise = JS_NewPromiseCapability(ctx, resolvers);
    if (JS_IsException(promise))
        return false;
    struct pending_call *call = take_pointer(&handle->unsent);
    handle->promise = promise;
    memcpy(call->resolvers, resolvers, sizeof(resolvers));
    TAILQ_REMOVE(&unsent, call, link);
    call_send(call, CALL_ASYNC);
    return true;
}

static void warn_of_leftover_call(JSValueConst name)
{
    auto_text struct span text = text_of(name);
    turn_warn(JS_UNDEFINED, "A timer that was left over did not get to call %.200s.", text.data);
}

JSValue calls_make(enum wire_call_kind kind, JSValueConst name, int argc, JSValueConst *argv)
{
    if (turn.is_leftover) {
        timers_stop(turn.interval);
        /* The host cannot hold back a call that blocks the script, so it never hears of one. */
        if (kind != CALL_ASYNC) {
            warn_of_leftover_call(name);
            return JS_ThrowInternalError(ctx, "the script has ended");
        }
    }
    auto_value JSValue arguments = encode_arguments(name, argc, argv);
    if (JS_IsException(arguments))
        return JS_EXCEPTION;
    JSValue error = JS_CallConstructor(ctx, intrinsics[ERROR], 0, NULL);
    if (JS_IsException(error))
        return JS_EXCEPTION;

    struct pending_call *call = js_malloc(ctx, sizeof(*call));
    *call = (struct pending_call){ .name = JS_DupValue(ctx, name),
                                   .arguments = take_value(&arguments),
                                   .error = error,
                                   .resolvers = { JS_UNDEFINED, JS_UNDEFINED },
                                   .leftover_callback = JS_UNDEFINED };
    if (turn.is_leftover && turn.in_timer_callback)
        call->leftover_callback = JS_DupValue(ctx, turn.callback);
    if (kind != CALL_ASYNC) {
        turn_keep_delay();
        call_send(call, kind);
        return await_answer(call);
    }

    auto_value JSValue object = JS_NewObjectClass(ctx, (int)handle_class);
    struct function_handle *handle = js_malloc(ctx, sizeof(*handle));
    *handle = (struct function_handle){ call, JS_UNDEFINED };
    JS_SetOpaque(object, handle);
    TAILQ_INSERT_TAIL(&unsent, call, link);
    /* Nothing can await a timer's callback, so its author may well not have awaited the call. */
    bool goes_out_now = !has_old_ledger && (turn.in_timer_callback || turn.is_leftover);
    if (goes_out_now && !handle_send(handle))
        return JS_EXCEPTION;
    return take_value(&object);
}

/* `await`, `catch`, `finally` and the Promise combinators all come through here. */
static JSValue handle_then(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    struct function_handle *handle = JS_GetOpaque2(context, self, handle_class);
    if (!handle)
        return JS_EXCEPTION;
    if (handle->unsent && !handle_send(handle))
        return JS_EXCEPTION;
    return intrinsic_call(PROMISE_THEN, handle->promise, 2, argv);
}

static void handle_finalize(JSRuntime *runtime, JSValue object)
{
    struct function_handle *handle = JS_GetOpaque(object, handle_class);
    JS_FreeValueRT(runtime, handle->promise);
    js_free_rt(runtime, handle);
}

static void handle_mark(JSRuntime *runtime, JSValueConst object, JS_MarkFunc *mark)
{
    const struct function_handle *handle = JS_GetOpaque(object, handle_class);
    if (handle)
        JS_MarkValue(runtime, handle->promise, mark);
}

bool calls_are_pending(void)
{
    return !TAILQ_EMPTY(&pending);
}

size_t calls_count(void)
{
    return buf_count(&sent, struct pending_call *);
}

static void set_given_up(struct pending_call *call, bool given_up)
{
    if (call->given_up == given_up)
        return;
    call->given_up = given_up;
    struct buf *out = channel_begin(MSG_GIVE_UP);
    buf_add_u32(out, call->index);
    buf_add_u8(out, given_up);
    channel_end();
}

bool calls_give_up_unwanted(void)
{
    /* An interval is left over once nothing can clear it, and it has no other work to accompany. */
    bool wants_intervals = leftovers_can_clear_interval();
    struct pending_call *call;
    TAILQ_FOREACH(call, &pending, link) {
        call->lost_race = call->is_of_leftover_guard || race_is_lost(call->resolvers[0]) ||
                          race_has_left_behind(call->leftover_callback);
        wants_intervals |= !call->lost_race && !timers_is_uncleared(call->interval);
    }

    bool wants_any = false;
    TAILQ_FOREACH(call, &pending, link) {
        bool is_leftover = !wants_intervals && timers_is_uncleared(call->interval);
        set_given_up(call, call->lost_race || is_leftover);
        wants_any |= !call->given_up;
    }
    return wants_any;
}

void calls_warn_of_unfinished(void)
{
    const struct pending_call *call, *loser = NULL;
    TAILQ_FOREACH(call, &pending, link) {
        bool is_lost = race_is_lost(call->resolvers[0]);
        if (is_lost && !loser)
            loser = call;
        if (!is_lost && call->is_of_leftover_timer)
            warn_of_leftover_call(call->name);
    }
    if (!loser)
        return;
    auto_text struct span name = text_of(loser->name);
    turn_warn(JS_UNDEFINED,
              "Work that had lost a race was left unfinished, at a call to %.200s. Await it if it "
              "has to be done.",
              name.data);
}

size_t calls_wanted_answer_count(void)
{
    return wanted_answer_count;
}

JSValue calls_unawaited(void)
{
    const struct pending_call *call = TAILQ_FIRST(&unsent);
    if (!call)
        return JS_UNDEFINED;
    auto_text struct span name = text_of(call->name);
    auto_buf struct buf message = { 0 };
    buf_printf(&message, "The call to %s was never awaited, so it was not made.", name.data);
    define_hidden(call->error, "message", string_of(buf_span(&message)));
    return JS_DupValue(ctx, call->error);
}

void calls_install(void)
{
    static const JSClassDef definition = { "Promise", .finalizer = handle_finalize,
                                           .gc_mark = handle_mark };
    require(JS_NewClass(JS_GetRuntime(ctx), JS_NewClassID(&handle_class), &definition) == 0);
    JSValue prototype = JS_NewObjectProto(ctx, intrinsics[PROMISE_PROTOTYPE]);
    define_hidden(prototype, "then", JS_NewCFunction(ctx, handle_then, "then", 2));
    JS_SetClassProto(ctx, handle_class, prototype);
}
