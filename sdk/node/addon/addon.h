/* The Node-API addon. src/native.ts describes what it exports, and is its only caller. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <node_api.h>

/* Each of these leaves an exception pending if it fails. */

/* Returns NULL, which is what a function of the addon returns when it throws. */
napi_value js_throw(napi_env env, const char *message);

/* Checks the status of a Node-API call. */
bool js_ok(napi_env env, napi_status status);

/* Missing ones are undefined. */
bool js_arguments(napi_env env, napi_callback_info info, size_t count, napi_value *values);

/* Adds a string as UTF-8, or the bytes of a Uint8Array. */
bool js_add_bytes(napi_env env, napi_value value, struct buf *out);

napi_value js_string(napi_env env, const struct buf *text);
napi_value js_buffer(napi_env env, struct span bytes);

napi_value channel_open(napi_env env, napi_callback_info info);
napi_value channel_exchange(napi_env env, napi_callback_info info);
napi_value channel_exchange_off_thread(napi_env env, napi_callback_info info);
napi_value channel_stay_awake(napi_env env, napi_callback_info info);
napi_value channel_hold(napi_env env, napi_callback_info info);
napi_value channel_close(napi_env env, napi_callback_info info);

napi_value schemas_declare(napi_env env, napi_callback_info info);
napi_value schemas_check(napi_env env, napi_callback_info info);

napi_value tokens_seal(napi_env env, napi_callback_info info);
napi_value tokens_unseal(napi_env env, napi_callback_info info);
napi_value tokens_describe(napi_env env, napi_callback_info info);

napi_value copies_start(napi_env env, napi_callback_info info);
