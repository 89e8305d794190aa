/* The corpus holds tokens of another secret, so nothing made from it may open. */
#include "fuzz/fuzz.h"

#include "script/token.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span token = { (const char *)data, size }, ledger;
    struct span secret = span_of("a secret that made no token at all");
    auto_buf struct buf storage = { 0 };
    struct handle handle;
    struct error err;
    uint64_t expires_ms;
    int kind = token_kind_of(token, &err);
    if (kind == TOKEN_SEALED)
        must(token_unseal(token, &secret, 1, &storage, &expires_ms, &ledger, &err) < 0);
    if (kind == TOKEN_HANDLE)
        must(handle_decode(token, secret, &handle, &err) < 0);
    return 0;
}
