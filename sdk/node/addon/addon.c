/* The addon's exports, and its conversions to and from JavaScript. */
#include "addon.h"

#include "base/json.h"
#include "base/time.h"
#include "script/limits.h"
#include "script/token.h"

#include <sys/random.h>

napi_value js_throw(napi_env env, const char *message)
{
    bool is_pending = false;
    napi_is_exception_pending(env, &is_pending);
    if (!is_pending)
        napi_throw_error(env, NULL, message);
    return NULL;
}

bool js_ok(napi_env env, napi_status status)
{
    const napi_extended_error_info *info;
    if (status != napi_ok && napi_get_last_error_info(env, &info) == napi_ok)
        js_throw(env, info->error_message ?: "A Node-API call failed");
    return status == napi_ok;
}

bool js_arguments(napi_env env, napi_callback_info info, size_t count, napi_value *values)
{
    return js_ok(env, napi_get_cb_info(env, info, &count, values, NULL, NULL));
}

bool js_add_bytes(napi_env env, napi_value value, struct buf *out)
{
    size_t len;
    if (napi_get_value_string_utf16(env, value, NULL, 0, &len) == napi_ok) {
        /* Room for the worst, because counting the bytes would take as long as writing them. */
        char *end = buf_reserve(out, 3 * len);
        if (end && napi_get_value_string_utf8(env, value, end, 3 * len + 1, &len) == napi_ok)
            buf_commit(out, len);
        else
            out->failed = true;
    } else {
        void *bytes;
        if (!js_ok(env, napi_get_buffer_info(env, value, &bytes, &len)))
            return false;
        buf_add(out, bytes, len);
    }
    return !out->failed || js_throw(env, "out of memory");
}

napi_value js_string(napi_env env, const struct buf *text)
{
    napi_value value;
    if (text->failed)
        return js_throw(env, "out of memory");
    return js_ok(env, napi_create_string_utf8(env, text->data, text->len, &value)) ? value : NULL;
}

napi_value js_buffer(napi_env env, struct span bytes)
{
    napi_value value;
    return js_ok(env, napi_create_buffer_copy(env, bytes.len, bytes.data, NULL, &value)) ? value
                                                                                         : NULL;
}

static napi_value now_us(napi_env env, napi_callback_info info)
{
    napi_value now;
    return js_ok(env, napi_create_double(env, (double)monotonic_us(), &now)) ? now : NULL;
}

static napi_value limits_json(napi_env env)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        json_add_key(&json, limit_table[i].name);
        buf_printf(&json, "{\"standard\":%u,\"max\":%u}", limit_table[i].standard,
                   limit_table[i].max);
    }
    buf_add_char(&json, '}');
    return js_string(env, &json);
}

NAPI_MODULE_EXPORT int32_t NODE_API_MODULE_GET_API_VERSION(void);

NAPI_MODULE_INIT()
{
    char secret[MIN_SECRET_BYTES];
    if (getentropy(secret, sizeof(secret)) < 0)
        return js_throw(env, "The system gave no random bytes");
    const napi_property_descriptor members[] = {
        { "open", .method = channel_open },
        { "exchange", .method = channel_exchange },
        { "exchangeOffThread", .method = channel_exchange_off_thread },
        { "stayAwake", .method = channel_stay_awake },
        { "hold", .method = channel_hold },
        { "close", .method = channel_close },
        { "nowUs", .method = now_us },
        { "seal", .method = tokens_seal },
        { "unseal", .method = tokens_unseal },
        { "describe", .method = tokens_describe },
        { "declare", .method = schemas_declare },
        { "check", .method = schemas_check },
        { "startCopy", .method = copies_start },
        { "limitsJson", .value = limits_json(env) },
        { "transportSecret", .value = js_buffer(env, (struct span){ secret, sizeof(secret) }) },
    };
    return js_ok(env, napi_define_properties(env, exports, ARRAY_LEN(members), members)) ? exports
                                                                                         : NULL;
}
