#include "support/check.h"

#include "gateway/websocket.h"

static const struct host host = { "a.test" };

static struct buf needles_of(const char *first, const char *second)
{
    struct buf needles = { 0 };
    needles_add(&needles, "*.test", "", span_of(first));
    needles_add(&needles, "a.test", "", span_of(second));
    needles_add(&needles, "b.test", "", span_of("elsewhere"));
    return needles;
}

static void assert_masked(const char *first, const char *second, const char *text,
                          const char *expected)
{
    auto_with(needles_free) struct buf needles = needles_of(first, second);
    for (size_t step = 1; step <= strlen(text); step++) {
        auto_with(mask_free) struct mask mask = { &needles, &host };
        auto_buf struct buf out = { 0 };
        for (size_t at = 0; at < strlen(text); at += step) {
            mask_add(&mask, (struct span){ text + at, MIN(step, strlen(text + at)) });
            buf_add_span(&out, mask_release(&mask, mask_undecided(&mask)));
        }
        buf_add_span(&out, mask_release(&mask, 0));
        assert_string_equal(out.data, expected);
    }
}

static void a_secret_is_masked_wherever_the_stream_is_cut(void **state)
{
    assert_masked("secret", "", "secret secre ssecrett elsewhere secret",
                  "****** secre s******t elsewhere ******");
    assert_masked("abab", "", "xabababx", "x******x");
    assert_masked("abcd", "cdefg", "abcdefg abc defg", "******* abc defg");
    assert_masked("Bearer a/b+", "", "a/b+ a%2Fb%2B a%2fb+ a\\/b\\u002B a&#x2F;b&#43; a%2Eb+",
                  "**** ******** ****** ********** ************* a%2Eb+");
    assert_masked("a \"b\"", "", "a \"b\", a \\\"b\\\", a+%22b%22", "*****, *******, *********");
    assert_masked("%25a\\\\", "", "%25a\\\\ %2525a%5C%5c", "****** ************");
}

static void ordinary_words_are_not(void **state)
{
    assert_masked("me", "", "name", "name");
    /* johnsmith:password1, and then sk_test_key1 with no password. */
    assert_masked("Basic am9obnNtaXRoOnBhc3N3b3JkMQ==", "Basic c2tfdGVzdF9rZXkxOg==",
                  "johnsmith/fix password1 sk_test_key1", "johnsmith/fix ********* ************");
}

static void what_is_held_back_says_nothing_of_the_secret(void **state)
{
    auto_with(needles_free) struct buf needles = needles_of("secret", "");
    static const char *const texts[] = { "guess: sec", "guess: xyz", "data: sec\n\n" };
    static const size_t held[] = { 3, 3, 0 };
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        auto_with(mask_free) struct mask mask = { &needles, &host };
        mask_add(&mask, span_of(texts[i]));
        assert_int_equal(mask_undecided(&mask), held[i]);
    }
}

static bool pass_frames(struct span frames, size_t step, struct buf *out)
{
    auto_with(needles_free) struct buf needles = needles_of("secret", "");
    auto_with(websocket_free) struct websocket socket = { { &needles, &host },
                                                          { &needles, &host } };
    for (size_t at = 0; at < frames.len; at += step)
        if (!websocket_pass(&socket, (struct span){ frames.data + at, MIN(step, frames.len - at) },
                            out))
            return false;
    return true;
}

static void frames_are_masked_as_the_message_that_they_make(void **state)
{
    static const char frames[] = "\x01\x07the sec\x89\x06secret\x00\x00\x80\x04ret!\x81\x03sec",
                      expected[] = "\x01\x02th\x89\x06******\x00\x00\x80\x09"
                                   "e ******!\x81\x03sec";
    for (size_t step = 1; step < sizeof(frames); step++) {
        auto_buf struct buf out = { 0 };
        assert_true(pass_frames((struct span){ frames, sizeof(frames) - 1 }, step, &out));
        assert_int_equal(out.len, sizeof(expected) - 1);
        assert_memory_equal(out.data, expected, out.len);
    }
}

static void a_frame_that_cannot_be_searched_is_refused(void **state)
{
    static const char *const compressed_scrambled_or_split[] = { "\xc1\x01x", "\x81\x81xxxxx",
                                                                 "\x09\x01x" };
    for (size_t i = 0; i < ARRAY_LEN(compressed_scrambled_or_split); i++) {
        auto_buf struct buf out = { 0 };
        assert_false(pass_frames(span_of(compressed_scrambled_or_split[i]), 1, &out));
        assert_int_equal(out.len, 0);
    }
}

static void a_tenants_needle_is_no_way_to_guess_the_operators(void **state)
{
    auto_with(needles_free) struct buf needles = { 0 };
    needles_add(&needles, "*", "", span_of("token=s"));
    buf_items(&needles, struct needle)->is_tenants = true;
    needles_add(&needles, "a.test", "", span_of("secret"));
    const char *const cases[][2] = { { "a.test", "token=******" }, { "b.test", "*******ecret" } };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct host from;
        assert_true(host_parse(span_of(cases[i][0]), &from));
        auto_with(mask_free) struct mask mask = { &needles, &from };
        mask_add(&mask, span_of("token=secret"));
        assert_true(span_is(mask_release(&mask, 0), cases[i][1]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_masked_wherever_the_stream_is_cut),
        cmocka_unit_test(ordinary_words_are_not),
        cmocka_unit_test(what_is_held_back_says_nothing_of_the_secret),
        cmocka_unit_test(a_tenants_needle_is_no_way_to_guess_the_operators),
        cmocka_unit_test(frames_are_masked_as_the_message_that_they_make),
        cmocka_unit_test(a_frame_that_cannot_be_searched_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
