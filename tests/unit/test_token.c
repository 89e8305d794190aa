#include "support/check.h"

#include "base/base64.h"
#include "script/token.h"

static const struct span keys[] = { { "the first key, thirty-two bytes.", 32 },
                                    { "the other key, thirty-two bytes.", 32 } };
static const char plain[] = "card number 4111";

static bool opens(struct span token, const struct span *secrets, size_t count)
{
    auto_buf struct buf storage = { 0 };
    struct error err;
    struct span ledger;
    struct handle handle;
    uint64_t expires_ms;
    int kind = token_kind_of(token, &err);
    if (kind == TOKEN_HANDLE)
        return handle_decode(token, secrets[0], &handle, &err) == 0;
    if (kind < 0 || token_unseal(token, secrets, count, &storage, &expires_ms, &ledger, &err) < 0)
        return false;
    assert_true(span_is(ledger, plain) && expires_ms == 1234);
    return true;
}

static void assert_no_change_passes(struct buf *token)
{
    assert_true(opens(buf_span(token), keys, 1));
    assert_false(opens(buf_span(token), keys + 1, 1));
    for (size_t i = 0; i < token->len; i++) {
        char original = token->data[i];
        for (int c = 0; c < 256; c++) {
            token->data[i] = (char)c;
            assert_int_equal(opens(buf_span(token), keys, 1), (char)c == original);
        }
        token->data[i] = original;
        assert_false(opens((struct span){ token->data, i }, keys, 1));
    }
    buf_add_char(token, 'A');
    assert_false(opens(buf_span(token), keys, 1));
}

static void a_sealed_token_is_secret_and_authentic(void **state)
{
    auto_buf struct buf token = { 0 };
    auto_buf struct buf again = { 0 };
    auto_buf struct buf bytes = { 0 };
    struct error err;
    assert_int_equal(token_seal(&token, keys[0], 1234, span_of(plain), &err), 0);
    assert_int_equal(token_seal(&again, keys[0], 1234, span_of(plain), &err), 0);
    assert_int_equal(token.len, token_sealed_len(strlen(plain)));
    assert_string_not_equal(token.data + token.len - 30, again.data + again.len - 30);
    assert_true(base64_decode(&bytes, span_skip(buf_span(&token), 5), BASE64_URL));
    assert_null(memmem(bytes.data, bytes.len, "4111", 4));

    assert_true(opens(buf_span(&token), (struct span[]){ keys[1], keys[0] }, 2));
    assert_no_change_passes(&token);
}

static void a_handle_is_short_and_authentic(void **state)
{
    auto_buf struct buf token = { 0 };
    struct error err;
    struct handle sent = { "sixteen-byte-id", 3 }, got;
    assert_int_equal(handle_encode(&token, keys[0], &sent, &err), 0);
    assert_int_equal(token.len, 53);
    assert_int_equal(handle_decode(buf_span(&token), keys[0], &got, &err), 0);
    assert_memory_equal(&sent, &got, sizeof(sent));
    assert_no_change_passes(&token);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sealed_token_is_secret_and_authentic),
        cmocka_unit_test(a_handle_is_short_and_authentic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
