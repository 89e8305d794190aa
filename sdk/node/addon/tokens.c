/* The library's own tokens and ledgers, for the codecs of `run`, which hold a run's state
 * themselves. */
#include "addon.h"

#include "base/json.h"
#include "base/text.h"
#include "protocol/worker.h"
#include "script/ledger.h"
#include "script/token.h"

#include <errno.h>
#include <openssl/sha.h>

napi_value tokens_seal(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    int64_t expires_ms;
    auto_buf struct buf secret = { 0 };
    auto_buf struct buf bytes = { 0 };
    auto_buf struct buf token = { 0 };
    struct error err;
    if (!js_arguments(env, info, 3, arguments) || !js_add_bytes(env, arguments[0], &secret) ||
        !js_ok(env, napi_get_value_int64(env, arguments[1], &expires_ms)) ||
        !js_add_bytes(env, arguments[2], &bytes))
        return NULL;
    if (token_seal(&token, buf_span(&secret), (uint64_t)expires_ms, buf_span(&bytes), &err) < 0)
        return js_throw(env, err.message);
    return js_string(env, &token);
}

napi_value tokens_unseal(napi_env env, napi_callback_info info)
{
    napi_value arguments[2], expiry, result;
    auto_buf struct buf secret = { 0 };
    auto_buf struct buf token = { 0 };
    auto_buf struct buf storage = { 0 };
    if (!js_arguments(env, info, 2, arguments) || !js_add_bytes(env, arguments[0], &secret) ||
        !js_add_bytes(env, arguments[1], &token))
        return NULL;

    struct span key = buf_span(&secret), bytes;
    uint64_t expires_ms;
    struct error err;
    int kind = token_kind_of(buf_span(&token), &err);
    if (kind == TOKEN_HANDLE)
        return js_throw(env, "the token is a handle, which needs the store that issued it");
    if (kind < 0 ||
        token_unseal(buf_span(&token), &key, 1, &storage, &expires_ms, &bytes, &err) < 0)
        return js_throw(env, err.message);
    return js_ok(env, napi_create_object(env, &result)) &&
                   js_ok(env, napi_create_double(env, (double)expires_ms, &expiry)) &&
                   js_ok(env, napi_set_named_property(env, result, "expiresAtMs", expiry)) &&
                   js_ok(env, napi_set_named_property(env, result, "bytes", js_buffer(env, bytes)))
               ? result
               : NULL;
}

static void add_outcome(struct buf *out, const struct record *outcome)
{
    const struct span *text = outcome->text;
    if (outcome->type == RECORD_FULFILLED) {
        json_add_text_member(out, "status", "fulfilled");
        json_add_text_member(out, "valueJson", text[TEXT_VALUE].data);
        return;
    }
    json_add_text_member(out, "status", "rejected");
    json_add_key(out, "error");
    buf_add_char(out, '{');
    json_add_text_member(out, "name", text_or_null(text[TEXT_ERROR_NAME]) ?: "Error");
    json_add_text_member(out, "message", text[TEXT_MESSAGE].data);
    json_add_text_member(out, "code", text[TEXT_CODE].data);
    buf_add_char(out, '}');
}

static void add_call(struct buf *out, const cordon_call *call)
{
    static const char *const kinds[CALL_KIND_COUNT] = {
        [CALL_SYNC] = "sync-host", [CALL_RESOLVE] = "module-normalize", [CALL_LOAD] = "module-load"
    };
    static const char *const loader_names[CALL_KIND_COUNT] = {
        [CALL_RESOLVE] = "moduleLoader.normalize", [CALL_LOAD] = "moduleLoader.load"
    };
    const struct record *request = call->request;
    json_add_separator(out);
    buf_add_char(out, '{');
    json_add_text_member(out, "bridgeKind", kinds[request->kind]);
    json_add_text_member(out, "bindingName",
                         loader_names[request->kind] ?: request->text[TEXT_NAME].data);
    json_add_text_member(out, "inputJson", request->text[TEXT_ARGUMENTS].data);
    if (call->outcome) {
        add_outcome(out, call->outcome);
    } else if (call->interruption) {
        json_add_text_member(out, "status", "interrupted");
        if (call->interruption->kind != CORDON_INTERRUPTION_HOST)
            json_add_text_member(out, "interruptionId", call->interruption_id);
        json_add_text_member(out, "payloadJson", call->interruption->text[TEXT_VALUE].data);
    }
    buf_add_char(out, '}');
}

static void add_ledger(struct buf *out, const struct ledger *ledger)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = { 0 };
    char hex[2 * sizeof(digest) + 1];
    out->failed |=
        !SHA256((const uint8_t *)ledger->spec.encoded.data, ledger->spec.encoded.len, digest);
    buf_add_char(out, '{');
    json_add_key(out, "source");
    json_add_string(out, ledger->spec.source);
    hex_encode(hex, ledger->spec.id, RUN_ID_BYTES);
    json_add_text_member(out, "runId", hex);
    hex_encode(hex, digest, sizeof(digest));
    json_add_text_member(out, "scopeHash", hex);
    hex_encode(hex, ledger->spec.seed, WIRE_SEED_BYTES);
    json_add_text_member(out, "seed", hex);
    json_add_count_member(out, "startedAtMs", ledger->spec.started_ms);

    json_add_key(out, "calls");
    buf_add_char(out, '[');
    for (uint32_t index = 1; index <= ledger_call_count(ledger); index++)
        add_call(out, ledger_call(ledger, index));
    buf_add_str(out, "],\"deliveries\":[");
    for (size_t at = 0; at < ledger_record_count(ledger); at++) {
        const struct record *record = ledger_record(ledger, at);
        if (record->type != RECORD_DELIVERED)
            continue;
        json_add_separator(out);
        buf_add_char(out, '{');
        json_add_count_member(out, "call", record->call);
        json_add_count_member(out, "atMs", record->moment.wall_ms);
        buf_add_char(out, '}');
    }
    buf_add_str(out, "]}");
}

napi_value tokens_describe(napi_env env, napi_callback_info info)
{
    napi_value argument;
    auto_buf struct buf bytes = { 0 };
    if (!js_arguments(env, info, 1, &argument) || !js_add_bytes(env, argument, &bytes))
        return NULL;

    auto_with(ledger_free) struct ledger ledger;
    ledger_init(&ledger);
    int rc = ledger_read(&ledger, buf_span(&bytes));
    if (rc == -ENOMEM)
        return js_throw(env, "out of memory");
    if (rc == -EPROTO)
        return js_throw(env, "it was paused by a later version of Cordon");
    if (rc < 0)
        return js_throw(env, "its ledger is damaged");
    auto_buf struct buf json = { 0 };
    add_ledger(&json, &ledger);
    return js_string(env, &json);
}
