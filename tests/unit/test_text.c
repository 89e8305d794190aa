#include "support/check.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"

static void only_strict_utf8_is_valid(void **state)
{
    static const char *const valid[] = { "", "é", "€", "🧪", "\xf4\x8f\xbf\xbf", "\xed\x9f\xbf" };
    static const char *const invalid[] = {
        "\x80",         "\xc0\xaf",         "\xc3", "\xe0\x80\xaf",     "\xed\xa0\x80",
        "\xe2\x82\x41", "\xf4\x90\x80\x80", "\xff", "\xf0\x8f\xbf\xbf",
    };
    for (size_t i = 0; i < ARRAY_LEN(valid); i++)
        assert_int_equal(utf8_valid_len(span_of(valid[i])), strlen(valid[i]));
    for (size_t i = 0; i < ARRAY_LEN(invalid); i++)
        assert_int_equal(utf8_valid_len(span_of(invalid[i])), 0);
    assert_true(span_is(utf8_cut(span_of("a€"), 3), "a"));
    assert_true(span_is(utf8_cut(span_of("a€b"), 4), "a€"));
}

static void hidden_characters_are_spelt_out(void **state)
{
    auto_buf struct buf out = { 0 };
    text_add_visible(&out, span_of("é\x1b[2J\r\n\xc2\x9b\xe2\x80\x8b\xf3\xa0\x81\x81\xff"), true);
    assert_string_equal(out.data, "é\\u{1b}[2J\\u{d}\n\\u{9b}\\u{200b}\\u{e0041}\xef\xbf\xbd");

    buf_truncate(&out, 0);
    json_add_visible(&out, span_of("{ \"a b\\\\\" :\n[ \"\\\" \x7f\xf3\xa0\x81\x81é\" ] }"));
    assert_string_equal(out.data, "{\"a b\\\\\":[\"\\\" \\u007f\\udb40\\udc41é\"]}");
}

static void json_strings_keep_lone_surrogates(void **state)
{
    auto_buf struct buf scratch = { 0 };
    auto_buf struct buf out = { 0 };
    struct span text;
    struct reader in = { span_of(" \"\\ud83e\\uddea\\ud800x\\udc00\\u0000\\/\\n\"") };
    assert_true(json_read_string(&in, &scratch, &text) && reader_done(&in));
    json_add_string(&out, text);
    assert_string_equal(out.data, "\"🧪\\ud800x\\udc00\\u0000/\\n\"");
}

static void base64_has_one_spelling(void **state)
{
    static const char *const vectors[] = { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=" };
    for (size_t len = 0; len < ARRAY_LEN(vectors); len++) {
        auto_buf struct buf text = { 0 };
        auto_buf struct buf bytes = { 0 };
        base64_encode(&text, (struct span){ "foobar", len }, BASE64_PADDED);
        assert_string_equal(text.data, vectors[len]);
        assert_true(base64_decode(&bytes, buf_span(&text), BASE64_PADDED));
        assert_true(span_equal(buf_span(&bytes), (struct span){ "foobar", len }));
    }
    static const char *const wrong[] = { "Zg", "Zh==", "Z===", "Zm9=", "Zm 9", "Zg==Zg==", "-_-_" };
    auto_buf struct buf bytes = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++)
        assert_false(base64_decode(&bytes, span_of(wrong[i]), BASE64_PADDED));
    assert_true(base64_decode(&bytes, span_of("-_-_Zg"), BASE64_URL));
    assert_false(base64_decode(&bytes, span_of("Zg=="), BASE64_URL));
    assert_false(base64_decode(&bytes, span_of("Zm9vA"), BASE64_URL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_strict_utf8_is_valid),
        cmocka_unit_test(hidden_characters_are_spelt_out),
        cmocka_unit_test(json_strings_keep_lone_surrogates),
        cmocka_unit_test(base64_has_one_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
