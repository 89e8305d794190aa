#include "worker/calls.h"

#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/failure.h"
#include "worker/values.h"

#include <sys/queue.h>

/* It lives until it is answered, or for good if it is never awaited. */
struct call {
    TAILQ_ENTRY(call) link;
    JSValue name;
    JSValue arguments; /* Their JSON, as it was when the script made the call. */
    JSValue error;     /* Made at the call, so that a rejection's stack points there. */
    JSValue resolvers[2];
};

/* What the script holds. */
struct handle {
    struct call *unsent;
    JSValue promise;
};

static TAILQ_HEAD(, call) unsent = TAILQ_HEAD_INITIALIZER(unsent);
static struct buf sent; /* By index, less one: the call, until it is answered. */
static struct encode_options argument_options = { .root = "arguments" };
static size_t answered_count;
static JSClassID handle_class;

static void call_free(struct call *call)
{
    JS_FreeValue(ctx, call->name);
    JS_FreeValue(ctx, call->arguments);
    JS_FreeValue(ctx, call->error);
    JS_FreeValue(ctx, call->resolvers[0]);
    JS_FreeValue(ctx, call->resolvers[1]);
    js_free(ctx, call);
}

static JSValue encode_arguments(JSValueConst name, int argc, JSValueConst *argv)
{
    auto_value JSValue list = JS_NewArray(ctx);
    for (int i = 0; i < argc; i++)
        JS_DefinePropertyValueUint32(ctx, list, (uint32_t)i, JS_DupValue(ctx, argv[i]),
                                     JS_PROP_C_W_E);
    auto_buf struct buf json = { 0 };
    enum encode_status status = value_encode(&json, list, argument_options);
    if (status == ENCODE_THREW)
        return JS_EXCEPTION;
    if (status == ENCODE_UNSUPPORTED) {
        auto_text struct span text = text_of(name);
        return failure_throw_serialization("The arguments of %.200s are not serializable: %s",
                                           text.data, json.data);
    }
    return string_of(status == ENCODE_DONE ? buf_span(&json) : span_of(""));
}

static void call_send(struct call *call, enum wire_call_kind kind)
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
    buf_add(&sent, &call, sizeof(struct call *));
    require_memory(!sent.failed);
}

/* Returns the answered call, which the caller frees, and its value or else an exception. */
static struct call *read_answer(enum message_type type, struct reader *in, JSValue *outcome)
{
    uint32_t index;
    struct span first, message, name;
    require(read_u32(in, &index) && read_field(in, &first));
    require(index >= 1 && index <= buf_count(&sent, struct call *));
    struct call *call = take_pointer(&buf_items(&sent, struct call *)[index - 1]);
    require(call);
    answered_count++;

    if (type == MSG_REJECT) {
        require(read_field(in, &message) && read_field(in, &name));
        if (name.len)
            define_hidden(call->error, "name", string_of(name));
        JS_DefinePropertyValueStr(ctx, call->error, "message", string_of(message), JS_PROP_C_W_E);
        JS_DefinePropertyValueStr(ctx, call->error, "code", string_of(first), JS_PROP_C_W_E);
        failure_mark_call(call->error, index);
        *outcome = JS_Throw(ctx, take_value(&call->error));
    } else if (JS_IsException(*outcome = value_decode(first))) {
        auto_value JSValue cause = JS_GetException(ctx);
        auto_buf struct buf words = { 0 };
        property_add_text(&words, cause, "message");
        failure_throw_serialization("A host function's value cannot be read: %.*s",
                                    SPAN_ARGS(buf_span(&words)));
    }
    return call;
}

void calls_settle(enum message_type type, struct reader *in)
{
    auto_value JSValue outcome = JS_UNDEFINED;
    struct call *call = read_answer(type, in, &outcome);
    bool rejected = JS_IsException(outcome);
    if (rejected)
        outcome = JS_GetException(ctx);
    JS_FreeValue(ctx, JS_Call(ctx, call->resolvers[rejected], JS_UNDEFINED, 1, &outcome));
    call_free(call);
}

static JSValue await_answer(const struct call *call)
{
    struct reader in;
    enum message_type type = channel_receive(&in);
    uint64_t wall_ms, turn_end_us;
    require((type == MSG_FULFIL || type == MSG_REJECT) && read_u64(&in, &wall_ms) &&
            read_u64(&in, &turn_end_us));
    clock_sync(wall_ms);

    JSValue outcome;
    struct call *answered = read_answer(type, &in, &outcome);
    require(answered == call);
    call_free(answered);
    return outcome;
}

JSValue calls_make(enum wire_call_kind kind, JSValueConst name, int argc, JSValueConst *argv)
{
    auto_value JSValue arguments = encode_arguments(name, argc, argv);
    if (JS_IsException(arguments))
        return JS_EXCEPTION;
    JSValue error = JS_CallConstructor(ctx, intrinsics[ERROR], 0, NULL);
    if (JS_IsException(error))
        return JS_EXCEPTION;

    struct call *call = js_malloc(ctx, sizeof(*call));
    *call = (struct call){ .name = JS_DupValue(ctx, name),
                           .arguments = take_value(&arguments),
                           .error = error,
                           .resolvers = { JS_UNDEFINED, JS_UNDEFINED } };
    if (kind != CALL_ASYNC) {
        call_send(call, kind);
        return await_answer(call);
    }

    JSValue object = JS_NewObjectClass(ctx, (int)handle_class);
    struct handle *handle = js_malloc(ctx, sizeof(*handle));
    *handle = (struct handle){ call, JS_UNDEFINED };
    JS_SetOpaque(object, handle);
    TAILQ_INSERT_TAIL(&unsent, call, link);
    return object;
}

/* `await`, `catch`, `finally` and the Promise combinators all come through here. */
static JSValue handle_then(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    struct handle *handle = JS_GetOpaque2(context, self, handle_class);
    if (!handle)
        return JS_EXCEPTION;
    if (handle->unsent) {
        JSValue resolvers[2];
        JSValue promise = JS_NewPromiseCapability(context, resolvers);
        if (JS_IsException(promise))
            return JS_EXCEPTION;
        struct call *call = take_pointer(&handle->unsent);
        handle->promise = promise;
        memcpy(call->resolvers, resolvers, sizeof(resolvers));
        TAILQ_REMOVE(&unsent, call, link);
        call_send(call, CALL_ASYNC);
    }
    return intrinsic_call(PROMISE_THEN, handle->promise, 2, argv);
}

static void handle_finalize(JSRuntime *runtime, JSValue object)
{
    struct handle *handle = JS_GetOpaque(object, handle_class);
    JS_FreeValueRT(runtime, handle->promise);
    js_free_rt(runtime, handle);
}

static void handle_mark(JSRuntime *runtime, JSValueConst object, JS_MarkFunc *mark)
{
    const struct handle *handle = JS_GetOpaque(object, handle_class);
    if (handle)
        JS_MarkValue(runtime, handle->promise, mark);
}

bool calls_are_pending(void)
{
    return answered_count < buf_count(&sent, struct call *);
}

JSValue calls_unawaited(void)
{
    const struct call *call = TAILQ_FIRST(&unsent);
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

void calls_limit(size_t max_argument_bytes, uint32_t max_depth)
{
    argument_options.max_bytes = max_argument_bytes;
    argument_options.max_depth = max_depth + 1; /* The list itself is not the script's. */
}
