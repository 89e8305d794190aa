/* A bridge on Node's event loop. */
#include "addon.h"

#include "bridge/bridge.h"

#include <uv.h>

enum {
    SPIN_NS = 60 * 1000
};

struct addon_channel {
    napi_env env;
    struct bridge *bridge;
    uv_poll_t poll;
    uv_idle_t idle;
    uint64_t spin_end_ns;
    napi_ref on_readable;
    napi_async_context context;
    napi_async_cleanup_hook_handle hook;
    unsigned owners; /* The loop, until it has closed `poll`, and the handle in JavaScript. */
    bool is_closing, has_second_core;

    /* While there is `work`, a thread of the pool owns the bridge and the rest of these. */
    napi_async_work work;
    napi_deferred deferred;
    struct buf commands, events;
    struct error err;
    int rc;
};

static void release(napi_env env, void *data, void *hint)
{
    struct addon_channel *channel = data;
    if (--channel->owners == 0)
        free(channel);
}

static void on_closed(uv_handle_t *poll)
{
    struct addon_channel *channel = poll->data;
    bridge_free(channel->bridge);
    napi_delete_reference(channel->env, channel->on_readable);
    if (channel->context)
        napi_async_destroy(channel->env, channel->context);
    napi_remove_async_cleanup_hook(channel->hook);
    release(NULL, channel, NULL);
}

static void close_poll(uv_handle_t *idle)
{
    struct addon_channel *channel = idle->data;
    uv_close((uv_handle_t *)&channel->poll, on_closed);
}

static void close_handles(struct addon_channel *channel)
{
    uv_poll_stop(&channel->poll);
    uv_close((uv_handle_t *)&channel->idle, close_poll);
}

static void begin_closing(struct addon_channel *channel)
{
    if (!channel->is_closing && !channel->work)
        close_handles(channel);
    channel->is_closing = true;
}

static void on_thread_exit(napi_async_cleanup_hook_handle hook, void *channel)
{
    begin_closing(channel);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct addon_channel *channel = poll->data;
    napi_env env = channel->env;
    napi_handle_scope scope;
    napi_value callback, thrown;
    if (napi_open_handle_scope(env, &scope) != napi_ok)
        return;
    bool is_pending = false;
    if (napi_get_reference_value(env, channel->on_readable, &callback) == napi_ok)
        napi_make_callback(env, channel->context, callback, callback, 0, NULL, NULL);
    if (napi_is_exception_pending(env, &is_pending) == napi_ok && is_pending &&
        napi_get_and_clear_last_exception(env, &thrown) == napi_ok)
        napi_fatal_exception(env, thrown);
    napi_close_handle_scope(env, scope);
}

static napi_value channel_adopt(napi_env env, struct addon_channel *channel, napi_value callback)
{
    napi_value name, handle;
    uv_idle_init(channel->poll.loop, &channel->idle);
    channel->poll.data = channel->idle.data = channel;
    channel->owners = 1;
    uv_unref((uv_handle_t *)&channel->poll);
    uv_unref((uv_handle_t *)&channel->idle);
    if (!js_ok(env, napi_add_async_cleanup_hook(env, on_thread_exit, channel, &channel->hook)) ||
        !js_ok(env, napi_create_reference(env, callback, 1, &channel->on_readable)) ||
        !js_ok(env, napi_create_string_utf8(env, "cordon", NAPI_AUTO_LENGTH, &name)) ||
        !js_ok(env, napi_async_init(env, NULL, name, &channel->context)) ||
        !js_ok(env, napi_create_external(env, channel, release, NULL, &handle))) {
        begin_closing(channel);
        return NULL;
    }
    channel->owners++;
    uv_poll_start(&channel->poll, UV_READABLE, on_readable);
    return handle;
}

napi_value channel_open(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    bool is_default_store;
    uv_loop_t *loop;
    auto_buf struct buf store_path = { 0 };
    if (!js_arguments(env, info, 3, arguments) || !js_add_bytes(env, arguments[0], &store_path) ||
        !js_ok(env, napi_get_value_bool(env, arguments[1], &is_default_store)) ||
        !js_ok(env, napi_get_uv_event_loop(env, &loop)))
        return NULL;
    auto_free struct addon_channel *channel = calloc(1, sizeof(*channel));
    if (!channel)
        return js_throw(env, "out of memory");
    channel->env = env;
    channel->has_second_core = uv_available_parallelism() > 1;
    if (bridge_new(store_path.len ? store_path.data : NULL, is_default_store, &channel->bridge,
                   &channel->err) < 0)
        return js_throw(env, channel->err.message);
    int rc = uv_poll_init(loop, &channel->poll, bridge_fd(channel->bridge));
    if (rc < 0) {
        bridge_free(channel->bridge);
        return js_throw(env, uv_strerror(rc));
    }
    return channel_adopt(env, take_pointer(&channel), arguments[2]);
}

/* Takes three arguments, of which the first is a channel that is not closed. */
static struct addon_channel *channel_of(napi_env env, napi_callback_info info,
                                        napi_value *arguments)
{
    struct addon_channel *channel;
    if (!js_arguments(env, info, 3, arguments) ||
        !js_ok(env, napi_get_value_external(env, arguments[0], (void **)&channel)))
        return NULL;
    if (channel->is_closing)
        js_throw(env, "The channel is closed");
    return channel->is_closing ? NULL : channel;
}

static bool read_commands(napi_env env, const struct addon_channel *channel, napi_value fields,
                          struct buf *commands)
{
    uint32_t count;
    if (channel->work)
        return js_throw(env, "The channel is busy");
    if (!js_ok(env, napi_get_array_length(env, fields, &count)))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        napi_value field;
        napi_valuetype type;
        if (!js_ok(env, napi_get_element(env, fields, i, &field)) ||
            !js_ok(env, napi_typeof(env, field, &type)))
            return false;
        size_t start = bridge_begin_field(commands);
        if (type == napi_undefined)
            continue;
        if (!js_add_bytes(env, field, commands))
            return false;
        bridge_end_field(commands, start);
    }
    return !commands->failed || js_throw(env, "out of memory");
}

napi_value channel_exchange(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    bool wants_events;
    auto_buf struct buf commands = { 0 };
    auto_buf struct buf events = { 0 };
    struct addon_channel *channel = channel_of(env, info, arguments);
    if (!channel || !read_commands(env, channel, arguments[1], &commands) ||
        !js_ok(env, napi_get_value_bool(env, arguments[2], &wants_events)))
        return NULL;
    if (bridge_exchange(channel->bridge, buf_span(&commands),
                        wants_events ? BRIDGE_ALL_EVENTS : BRIDGE_NO_EVENTS, &events,
                        &channel->err) < 0)
        return js_throw(env, channel->err.message);
    return js_string(env, &events);
}

static void work_execute(napi_env env, void *data)
{
    struct addon_channel *channel = data;
    channel->rc = bridge_exchange(channel->bridge, buf_span(&channel->commands), BRIDGE_ALL_EVENTS,
                                  &channel->events, &channel->err);
}

static void work_complete(napi_env env, napi_status status, void *data)
{
    struct addon_channel *channel = data;
    auto_buf struct buf events = channel->events;
    channel->events = (struct buf){ 0 };
    buf_free(&channel->commands);
    napi_delete_async_work(env, take_pointer(&channel->work));
    if (channel->is_closing)
        close_handles(channel);
    else
        uv_poll_start(&channel->poll, UV_READABLE, on_readable);

    napi_value value =
        channel->rc < 0 ? js_throw(env, channel->err.message) : js_string(env, &events);
    if (value)
        napi_resolve_deferred(env, channel->deferred, value);
    else if (napi_get_and_clear_last_exception(env, &value) == napi_ok)
        napi_reject_deferred(env, channel->deferred, value);
}

napi_value channel_exchange_off_thread(napi_env env, napi_callback_info info)
{
    napi_value arguments[3], name, promise;
    auto_buf struct buf commands = { 0 };
    struct addon_channel *channel = channel_of(env, info, arguments);
    if (!channel || !read_commands(env, channel, arguments[1], &commands) ||
        !js_ok(env, napi_create_string_utf8(env, "cordon", NAPI_AUTO_LENGTH, &name)) ||
        !js_ok(env, napi_create_promise(env, &channel->deferred, &promise)) ||
        !js_ok(env, napi_create_async_work(env, NULL, name, work_execute, work_complete, channel,
                                           &channel->work)))
        return NULL;
    channel->commands = commands;
    commands = (struct buf){ 0 };
    /* The descriptor stays readable until the other thread gets to it. */
    uv_poll_stop(&channel->poll);
    return js_ok(env, napi_queue_async_work(env, channel->work)) ? promise : NULL;
}

static void on_idle(uv_idle_t *idle)
{
    const struct addon_channel *channel = idle->data;
    if (uv_hrtime() > channel->spin_end_ns)
        uv_idle_stop(idle);
}

/*
 * Waking a thread takes about as long as a script needs to make its next call. An idle handle keeps
 * the loop turning for that moment, and serving everything else, instead of going to sleep.
 */
napi_value channel_stay_awake(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    struct addon_channel *channel = channel_of(env, info, arguments);
    if (channel && channel->has_second_core) {
        channel->spin_end_ns = uv_hrtime() + SPIN_NS;
        uv_idle_start(&channel->idle, on_idle);
    }
    return NULL;
}

napi_value channel_hold(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    bool holds;
    struct addon_channel *channel = channel_of(env, info, arguments);
    if (channel && js_ok(env, napi_get_value_bool(env, arguments[1], &holds)))
        (holds ? uv_ref : uv_unref)((uv_handle_t *)&channel->poll);
    return NULL;
}

napi_value channel_close(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    struct addon_channel *channel = channel_of(env, info, arguments);
    if (channel)
        begin_closing(channel);
    return NULL;
}
