/*
 * Random bytes that are the same on replay: SHA-256 of the run's seed and a counter. Math.random()
 * gives away the seed's first half, and nothing gives away its second. Stored runs replay through
 * this, so it cannot change.
 */
/* The later interface loads providers and reads files. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "base/text.h"
#include "worker/globals/installers.h"

#include <openssl/sha.h>
#include <stdio.h>

enum {
    MAX_BYTES_AT_ONCE = 65536
};

static struct {
    uint8_t seed[WIRE_SEED_BYTES];
    uint64_t counter; /* Little-endian. */
} state;

void crypto_seed(const uint8_t seed[WIRE_SEED_BYTES])
{
    memcpy(state.seed, seed, sizeof(state.seed));
}

static void fill(uint8_t *out, size_t len)
{
    for (size_t at = 0; at < len; at += SHA256_DIGEST_LENGTH) {
        uint8_t block[SHA256_DIGEST_LENGTH];
        SHA256_CTX hash;
        SHA256_Init(&hash);
        SHA256_Update(&hash, &state, sizeof(state));
        SHA256_Final(block, &hash);
        state.counter = htole64(le64toh(state.counter) + 1);
        memcpy(out + at, block, MIN(len - at, sizeof(block)));
    }
}

static JSValue get_random_values(JSContext *context, JSValueConst self, int argc,
                                 JSValueConst *argv)
{
    unsigned kind = object_kind(argv[0]);
    if (kind <= OBJECT_VIEW + VIEW_DATA_VIEW ||
        span_starts(span_of(view_types[kind - OBJECT_VIEW].name), "Float"))
        return JS_Throw(context,
                        dom_exception_new("TypeMismatchError",
                                          "getRandomValues needs a typed array of integers"));
    size_t len;
    uint8_t *bytes = typed_array_bytes(argv[0], &len);
    if (!bytes)
        return JS_EXCEPTION;
    if (len > MAX_BYTES_AT_ONCE)
        return JS_Throw(context, dom_exception_new("QuotaExceededError",
                                                   "getRandomValues fills at most 65,536 bytes"));
    fill(bytes, len);
    return JS_DupValue(context, argv[0]);
}

static JSValue random_uuid(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    uint8_t bytes[16];
    char hex[2 * sizeof(bytes) + 1], text[sizeof(hex) + 4];
    fill(bytes, sizeof(bytes));
    bytes[6] = (bytes[6] & 0x0f) | 0x40; /* Version 4. */
    bytes[8] = (bytes[8] & 0x3f) | 0x80; /* The variant of RFC 9562. */
    hex_encode(hex, bytes, sizeof(bytes));
    snprintf(text, sizeof(text), "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16,
             hex + 20);
    return JS_NewString(context, text);
}

void crypto_install(void)
{
    static const JSCFunctionListEntry members[] = {
        JS_CFUNC_DEF("getRandomValues", 1, get_random_values),
        JS_CFUNC_DEF("randomUUID", 0, random_uuid),
        TAG_DEF("Crypto"),
    };
    JSValue crypto = JS_NewObject(ctx);
    JS_SetPropertyFunctionList(ctx, crypto, members, ARRAY_LEN(members));
    define_global("crypto", crypto);
}
