/* The host's half of a sandbox's copy. */
#include "addon.h"

#include "bridge/host_copy.h"

static bool set_number(napi_env env, napi_value object, const char *key, int number)
{
    napi_value value;
    return js_ok(env, napi_create_int32(env, number, &value)) &&
           js_ok(env, napi_set_named_property(env, object, key, value));
}

napi_value copies_start(napi_env env, napi_callback_info info)
{
    napi_value arguments[4], result;
    auto_buf struct buf source = { 0 };
    auto_buf struct buf destination = { 0 };
    bool is_outward;
    int64_t max_bytes;
    if (!js_arguments(env, info, ARRAY_LEN(arguments), arguments) ||
        !js_add_bytes(env, arguments[0], &source) ||
        !js_add_bytes(env, arguments[1], &destination) ||
        !js_ok(env, napi_get_value_bool(env, arguments[2], &is_outward)) ||
        !js_ok(env, napi_get_value_int64(env, arguments[3], &max_bytes)) ||
        !js_ok(env, napi_create_object(env, &result)))
        return NULL;

    struct host_copy_spec spec = { buf_span(&source).data, buf_span(&destination).data, is_outward,
                                   (uint64_t)max_bytes };
    struct host_copy_fds fds;
    struct error err;
    if (host_copy_start(&spec, &fds, &err) < 0)
        return js_throw(env, err.message);
    if (set_number(env, result, "streamFd", fds.stream_fd) &&
        set_number(env, result, "resultFd", fds.result_fd))
        return result;

    close(fds.stream_fd);
    close(fds.result_fd);
    return NULL;
}
