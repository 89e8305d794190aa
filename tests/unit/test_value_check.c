#include "support/check.h"

#include "base/value_check.h"

#include <errno.h>

#define T(...) "{\"$cordon\":[" #__VA_ARGS__ "]}"
#define OPEN(name) "{\"$cordon\":[\"" name "\","
#define BYTES T("bytes", "AAAAAA==")

/* Each row is a value that passes, and its nearest neighbour that must not. */
static const char *const pairs[][2] = {
    { " [1 , 2]\r\n", "[1,2,]" },
    { "0", "" },
    { "-0.5e+10", "-.5" },
    { "10", "010" },
    { "1.0", "1." },
    { "null", "NaN" },
    { "true", "true false" },
    { "{}", "{} // note" },
    { "{\"a\":1}", "{'a':1}" },
    { "\"\\n\"", "\"\n\"" },
    { "\"\\u00e9\"", "\"\\u00g9\"" },
    { "\"\\/\"", "\"\\x41\"" },
    { "\"é\"", "\"\xe9\"" },
    { "\"\\ud800\"", "\"\xed\xa0\x80\"" },
    { "{\"a\":1,\"b\":{\"a\":1}}", "{\"a\":1,\"b\":{},\"a\":1}" },
    { "{\"a\":1,\"\\u0062\":2}", "{\"a\":1,\"\\u0061\":2}" },
    { "{\"🧪\":1,\"\\ud83e\":2}", "{\"🧪\":1,\"\\ud83e\\uddea\":2}" },
    { "{\"\":1,\"\\u0000\":2}", "{\"\":1,\"\":2}" },
    { "{\"$$cordon\":1}", "{\"$cordon\":1}" },
    { "{\"a\":1,\"$$cordon\":[\"undefined\"]}", "{\"a\":1,\"$cordon\":[\"undefined\"]}" },
    { "{\"\\u0024cordon\":[\"undefined\"]}", "{\"\\u0024cordon\":[\"nothing\"]}" },
    { T("undefined"), "{\"$cordon\":[\"undefined\"],\"a\":1}" },
    { T("undefined"), T("undefined", 1) },
    { T("number", "-Infinity"), T("number", "1") },
    { T("bigint", "-123456789012345678901234567890"), T("bigint", "0x10") },
    { T("bigint", "0"), T("bigint", "-0") },
    { T("date", "2024-02-29T23:59:59.999Z"), T("date", "2023-02-29T23:59:59.999Z") },
    { T("date", null), T("date", "2024-01-01") },
    { T("date", "+275760-09-13T00:00:00.000Z"), T("date", "+275760-09-13T00:00:00.001Z") },
    { T("date", "-271821-04-20T00:00:00.000Z"), T("date", "-271821-04-19T23:59:59.999Z") },
    { T("regexp", "a+", "gi"), T("regexp", "a+", "gg") },
    { T("map", [ "1", 1 ], [ 1, 1 ]), T("map", [ "a", 1 ], [ "a", 2 ]) },
    { T("map"), T("map", [1]) },
    { T("set", 1, 1.5, true, null), T("set", 1, 1.0) },
    { T("set", 0, false), T("set", 0, -0.0) },
    { OPEN("set") T("bigint", "1") ",1]}", OPEN("set") T("bigint", "1") "," T("bigint", "1") "]}" },
    { OPEN("set") T("shared", 0, []) ",[]]}", OPEN("set") T("shared", 0, []) "," T("ref", 0) "]}" },
    { T("set", 9007199254740992, 9007199254740993), T("set", 9007199254740993, 9007199254740993) },
    { OPEN("set") T("bigint", "9007199254740992") ",9007199254740992.0]}",
      OPEN("set") T("bigint", "9007199254740992") ",9007199254740992]}" },
    { T("dict", [ 7, 1 ], [ "07", 1 ]), T("dict", [ 7, 1 ], [ "7", 1 ]) },
    { T("dict", [ -7, 1 ]), T("dict", [ 7.0, 1 ]) },
    { T("dict", [ null, 0 ], [ true, 0 ]), T("dict", [ null, 0 ], [ "null", 0 ]) },
    { T("dict", [ 0.5, 0 ]), T("dict", [ 0.50, 0 ]) },
    { T("dict", [ -0.5, 0 ]), T("dict", [ 5e-1, 0 ]) },
    { T("dict", [ 0, [] ]), T("dict", [ [], 0 ]) },
    { T("dict"), T("dict", [7]) },
    { T("set", 1, {}, {}), T("set", 1, 1) },
    { BYTES, T("bytes", "AAAAAB==") },
    { OPEN("view") "\"Int16Array\"," BYTES ",2,2]}",
      OPEN("view") "\"Int16Array\"," BYTES ",2,4]}" },
    { OPEN("view") "\"DataView\"," BYTES ",1,2]}", OPEN("view") "\"Int16Array\"," BYTES ",1,2]}" },
    { OPEN("view") "\"Int8Array\"," BYTES ",0,0]}", OPEN("view") "\"Int8Array\",[],0,0]}" },
    { T("error", "E", "m", { "cause" : 1 }), T("error", "E", "m", { "code" : 1 }) },
    { "[" T("holes", 4294967295) "]", "[1," T("holes", 4294967295) "]" },
    { "[" T("holes", 1) "]", T("holes", 1) },
    { OPEN("shared") "0,[" T("ref", 0) "]]}", OPEN("shared") "0,[" T("ref", 1) "]]}" },
    { T("shared", 0, {}), T("shared", 1, {}) },
    { T("shared", 0, []), T("shared", 0, "text") },
    { OPEN("shared") "0," BYTES "]}", OPEN("shared") "0," T("ref", 0) "]}" },
};

static void each_rule_allows_and_refuses(void **state)
{
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(pairs); i++) {
        if (value_check(span_of(pairs[i][0]), 10, &err) != 0)
            fail_msg("refused %s: %s\n", pairs[i][0], err.message);
        if (value_check(span_of(pairs[i][1]), 10, &err) != -EBADMSG)
            fail_msg("allowed %s\n", pairs[i][1]);
    }
}

static void every_container_counts_towards_depth(void **state)
{
    static const char *const wrappers[][2] = {
        { "[", "]" },
        { "{\"a\":", "}" },
        { OPEN("set"), "]}" },
        { OPEN("map") "[1,", "]]}" },
        { OPEN("dict") "[1,", "]]}" },
        { OPEN("error") "\"E\",\"\",{\"cause\":", "}]}" },
    };
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(wrappers); i++) {
        auto_buf struct buf json = { 0 };
        for (int level = 0; level < 2001; level++)
            buf_add_str(&json, level < 1000 ? wrappers[i][0] : level > 1000 ? wrappers[i][1] : "1");
        assert_int_equal(value_check(buf_span(&json), 1000, &err), 0);
        assert_int_equal(value_check(buf_span(&json), 999, &err), -EBADMSG);
        assert_contains(err.message, "maxValueDepth");
    }
}

static void a_duplicate_is_found_among_many_keys(void **state)
{
    auto_buf struct buf json = { 0 };
    for (int i = 0; i < 200000; i++)
        buf_printf(&json, "%c\"k%d\":0", i ? ',' : '{', i);
    size_t open_len = json.len;
    struct error err;
    buf_add_str(&json, "}");
    assert_int_equal(value_check(buf_span(&json), 1, &err), 0);
    buf_truncate(&json, open_len);
    buf_add_str(&json, ",\n \"k77777\":0}");
    assert_int_equal(value_check(buf_span(&json), 1, &err), -EBADMSG);
    assert_contains(err.message, "duplicate key at line 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_rule_allows_and_refuses),
        cmocka_unit_test(every_container_counts_towards_depth),
        cmocka_unit_test(a_duplicate_is_found_among_many_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
