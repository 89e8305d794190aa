#include "support/check.h"

#include "schema/schema.h"

#include <pthread.h>
#include <stdio.h>

/* NULL if it is valid. */
static const char *verdict(const char *schema_json, const char *json)
{
    static _Thread_local struct error err;
    struct schema *schema;
    if (schema_compile(span_of(schema_json), &schema, &err) < 0)
        fail_msg("%.200s: %s\n", schema_json, err.message);
    int rc = schema_check(schema, span_of(json), "input", &err);
    schema_free(schema);
    assert_true(rc == 0 || rc == ERR_INVALID);
    return rc ? err.message : NULL;
}

static void assert_valid(const char *schema, const char *json)
{
    const char *message = verdict(schema, json);
    if (message)
        fail_msg("%.200s refuses %.200s: %s\n", schema, json, message);
}

static void repeat(struct buf *out, const char *text, size_t count)
{
    while (count--)
        buf_add_str(out, text);
}

static void each_keyword_allows_and_refuses(void **state)
{
    static const char *const cases[][4] = {
        { "{\"type\":\"integer\"}", "1.0e2", "1.5", "input must be an integer, not 1.5" },
        { "{\"items\":{\"properties\":{\"a b\":{\"type\":[\"number\",\"null\"]}}}}",
          "[{\"a b\":1}]", "[{},{\"a b\":\"1\"}]",
          "input[1][\"a b\"] must be a number or null, not a string" },
        { "{\"required\":[\"id\"]}", "{\"\\u0069d\":1}", "{}", "input has no \"id\"" },
        { "{\"enum\":[\"a\",1,{\"x\":[2]}]}", "{\"x\":[2.0]}", "\"b\"",
          "input must be \"a\" or 1 or {\"x\":[2]}, not \"b\"" },
        { "{\"const\":9007199254740992}", "9007199254740992.0", "9007199254740993",
          "input must be 9007199254740992, not 9007199254740993" },
        { "{\"minimum\":1}", "1", "0.9", "input must be at least 1" },
        { "{\"exclusiveMinimum\":0}", "1e-300", "1e-999", "input must be more than 0" },
        { "{\"maximum\":5,\"exclusiveMaximum\":true}", "4", "5", "input must be less than 5" },
        { "{\"multipleOf\":0.01}", "19.99", "0.075", "input must be a multiple of 0.01" },
        { "{\"maxLength\":1}", "\"🧪\"", "\"ab\"", "input must have a length of at most 1" },
        { "{\"minItems\":1}", "[0]", "[]", "input must have a length of at least 1" },
        { "{\"maxProperties\":0}", "{}", "{\"a\":1}", "input must have 0 or fewer keys" },
        { "{\"prefixItems\":[true],\"items\":false}", "[1]", "[1,2]", "input[1] is not allowed" },
        { "{\"items\":[true],\"additionalItems\":false}", "[1]", "[1,2]",
          "input[1] is not allowed" },
        { "{\"contains\":{\"const\":1},\"maxContains\":1}", "[1,2]", "[1,1]",
          "input must have 1 or fewer items that match {\"const\":1}" },
        { "{\"uniqueItems\":true}", "[1,true]", "[{\"a\":1,\"b\":2},0,{\"b\":2,\"a\":1.0}]",
          "input[2] repeats item 0, but the items must be unique" },
        { "{\"properties\":{\"a\":{}},\"patternProperties\":{\"^x\":{}},\"additionalProperties\":"
          "false}",
          "{\"a\":1,\"xy\":1}", "{\"b\\u202e\":1}",
          "input[\"b\\u202e\"] is not allowed (the known keys are \"a\")" },
        { "{\"propertyNames\":{\"maxLength\":1}}", "{\"a\":1}", "{\"ab\":1}",
          "the key \"ab\" of input must have a length of at most 1" },
        { "{\"dependencies\":{\"a\":[\"b\"]}}", "{\"b\":1}", "{\"a\":1}",
          "input has no \"b\", which must come with \"a\"" },
        { "{\"anyOf\":[{\"type\":\"string\"},{\"type\":\"null\"}]}", "null", "1",
          "input must be a string or null, not a number" },
        { "{\"oneOf\":[{\"properties\":{\"n\":{\"type\":\"null\"},\"is\":{\"const\":\"a\"}}},{"
          "\"properties\":{\"n\":{\"minimum\":1},\"is\":{\"const\":\"b\"}}}]}",
          "{\"n\":1,\"is\":\"b\"}", "{\"n\":0,\"is\":\"b\"}", "input.n must be at least 1" },
        { "{\"oneOf\":[{\"minimum\":1},true]}", "0", "1",
          "input must match exactly one of [{\"minimum\":1},true]" },
        { "{\"not\":{\"const\":1}}", "2", "1.00000000000000000001",
          "input must not match {\"const\":1}" },
        { "{\"if\":{\"minimum\":5},\"then\":false,\"else\":{\"minimum\":1}}", "1", "0",
          "input must be at least 1" },
        { "{\"allOf\":[{\"properties\":{\"a\":{}}}],\"unevaluatedProperties\":false}", "{\"a\":1}",
          "{\"a\":1,\"b\":1}", "input.b is not allowed" },
        { "{\"contains\":{\"const\":1},\"unevaluatedItems\":false}", "[1]", "[1,2]",
          "input[1] is not allowed" },
        { "{\"$defs\":{\"a\":{\"$anchor\":\"n\",\"type\":\"null\"}},\"items\":{\"$ref\":\"#n\"}}",
          "[null]", "[1]", "input[0] must be null, not a number" },
        { "{\"x\":{\"a/b%\":false},\"items\":{\"$ref\":\"#/x/a~1b%25\"},\"format\":\"email\"}",
          "\"no\"", "[1]", "input[0] is not allowed" },
        { "true", "{\"a\":1}", "{\"a\":1,\"\\u0061\":2}",
          "input has an object that repeats a key" },
        { "{\"type\":\"string\",\"enum\":[\"a\"],\"nullable\":true}", "null", "1",
          "input must be a string, not a number" },
        { "{\"required\":null,\"$ref\":null,\"contains\":{\"const\":null},\"maxContains\":null}",
          "[null]", "[1]", "input must have 1 or more items that match {\"const\":null}" },
        { "true", "1", "1 2", "input is not valid JSON" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_valid(cases[i][0], cases[i][1]);
        assert_string_equal(verdict(cases[i][0], cases[i][2]) ?: cases[i][0], cases[i][3]);
    }
}

static void patterns_mean_what_they_do_in_javascript(void **state)
{
    static const char *const cases[][3] = {
        { "^a$", "a", "a\\n" },
        { "^.$", "🧪", "\\u2028" },
        { "^\\\\s$", "\\ufeff", "\\u0085" },
        { "^[\\\\S]$", "\\u0085", "\\u00a0" },
        { "^\\\\d\\\\w$", "1a", "١é" },
        { "^\\\\v$", "\\u000b", "\\n" },
        { "^\\\\u00e9\\\\u{e9}\\\\ud83e\\\\uddea$", "éé🧪", "éé" },
        { "^[\\\\w-.]+$", "a-.", "a," },
        { "^[]?[:.:][^\\\\W\\\\p{L}]$", ".1", ".🧪" },
        { "^[[:alpha:]]$", "a]", "b" },
        { "^[^]\\\\p{Letter}$", "\\né", "\\n1" },
        { "(?<=^a+)b", "aab", "cab" },
        { "^[(a-z.]+(?<!\\\\.(sh|exe))$", "a.shx", "a.exe" },
        { "(?<=(?<!x+)é+)b$", "éb", "xéb" },
        { "^a\\\\0b$", "a\\u0000b", "a" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char schema[100], good[40], bad[40];
        snprintf(schema, sizeof(schema), "{\"pattern\":\"%s\"}", cases[i][0]);
        snprintf(good, sizeof(good), "\"%s\"", cases[i][1]);
        snprintf(bad, sizeof(bad), "\"%s\"", cases[i][2]);
        assert_valid(schema, good);
        assert_contains(verdict(schema, bad), "must match the pattern");
    }
}

static void what_cannot_be_honoured_does_not_compile(void **state)
{
    static const char *const cases[][2] = {
        { "{\"items\":{\"$ref\":\"other.json#/a\"}}", "schema.items.$ref names nothing" },
        { "{\"$ref\":\"#/$defs/gone\"}", "schema.$ref names nothing" },
        { "{\"anyOf\":[{\"$dynamicRef\":\"#a\"}]}", "schema.anyOf[0].$dynamicRef is not supp" },
        { "{\"$recursiveRef\":\"#\"}", "schema.$recursiveRef is not supported" },
        { "{\"$schema\":\"urn:mine\"}", "schema.$schema is not a supported dialect" },
        { "{\"properties\":{\"a\":{\"required\":true}}}", "schema.properties.a.required must be" },
        { "{\"type\":\"float\"}", "schema.type must name" },
        { "{\"maximum\":\"5\"}", "schema.maximum must be a number" },
        { "{\"multipleOf\":0}", "schema.multipleOf must be a number above 0" },
        { "{\"pattern\":\"(*ACCEPT)a\"}", "schema.pattern has syntax that is not supported" },
        { "{\"pattern\":\"(\"}", "schema.pattern is not a pattern" },
        { "{\"type\":\"null\",\"type\":\"string\"}", "repeats a key" },
        { "[]", "schema must be a schema" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct schema *schema;
        struct error err;
        assert_int_equal(schema_compile(span_of(cases[i][0]), &schema, &err), ERR_INVALID);
        assert_contains(err.message, cases[i][1]);
    }
}

static void a_lenient_check_allows_all_that_its_schema_does(void **state)
{
    /* A schema, what is left out of it, a value that it allows, and one that is still refused. */
    static const char *const cases[][4] = {
        { "{\"type\":\"string\"}", "", "\"a\"", "1" },
        { "{\"type\":\"float\",\"minimum\":1}", "schema.type", "1.5", "0" },
        { "{\"items\":{\"$ref\":\"a.json\"},\"maxItems\":1}", "schema.items.$ref", "[1]", "[1,2]" },
        { "{\"properties\":{\"a\":\"text\",\"b\":false}}", "schema.properties.a", "{\"a\":1}",
          "{\"b\":1}" },
        { "{\"$schema\":\"urn:mine\",\"$id\":1,\"const\":1}", "schema.$schema", "1", "2" },
        { "{\"not\":{\"pattern\":\"(?x)a\"}}", "schema.not.pattern", "\"b\"" },
        { "{\"patternProperties\":{\"(?x)a\":true},\"additionalProperties\":false}",
          "schema.patternProperties", "{\"a\":1}" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct schema *schema;
        struct error omission, err;
        assert_int_equal(schema_compile_leniently(span_of(cases[i][0]), &schema, &omission, &err),
                         0);
        assert_contains(omission.message, cases[i][1]);
        assert_int_equal(!omission.message[0], !cases[i][1][0]);
        assert_int_equal(schema_check(schema, span_of(cases[i][2]), "input", &err), 0);
        if (cases[i][3])
            assert_int_equal(schema_check(schema, span_of(cases[i][3]), "input", &err),
                             ERR_INVALID);
        schema_free(schema);
    }
}

static void no_verdict_refuses_even_under_not(void **state)
{
    assert_contains(verdict("{\"not\":{\"$ref\":\"#\"}}", "1"), "nested too deeply");
    assert_contains(verdict("{\"not\":{\"pattern\":\"a\"}}", "\"\\ud800\""), "lone surrogate");

    const char *slow = "{\"anyOf\":[{\"not\":{\"pattern\":\"^(a+)+$\"}},true]}";
    assert_valid(slow, "\"aaaa!\"");
    assert_contains(verdict(slow, "\"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!\""), "too long");

    const char *doubling = "{\"not\":{\"$ref\":\"#/$defs/"
                           "a\"},\"$defs\":{\"a\":{\"type\":\"array\",\"items\":{\"anyOf\":[{\"$"
                           "ref\":\"#/$defs/a\"},{\"$ref\":\"#/$defs/a\"}]}}}}";
    auto_buf struct buf deep = { 0 };
    repeat(&deep, "[", 60);
    buf_add_char(&deep, '1');
    repeat(&deep, "]", 60);
    assert_valid(doubling, "[[[1]]]");
    assert_contains(verdict(doubling, deep.data), "too long");
}

static void *check_large_values(void *unused)
{
    auto_buf struct buf json = { 0 };
    for (int i = 0; i < 100000; i++)
        buf_printf(&json, "%c%d", i ? ',' : '[', i * 7919 % 100003);
    buf_add_char(&json, ']');
    const char *unique = "{\"uniqueItems\":true,\"items\":{\"type\":\"integer\",\"minimum\":0}}";
    assert_valid(unique, json.data);
    buf_truncate(&json, json.len - 1);
    buf_add_str(&json, ",7919]");
    assert_contains(verdict(unique, json.data), "input[100000] repeats item 1,");

    buf_truncate(&json, 0);
    repeat(&json, "[", 1000);
    buf_add_char(&json, '"');
    repeat(&json, "AAAA", 250000);
    buf_add_char(&json, '"');
    repeat(&json, "]", 1000);
    assert_valid("{\"items\":{\"$ref\":\"#\"},\"pattern\":\"^[A-Z]+$\"}", json.data);
    assert_contains(verdict("{\"items\":{\"$ref\":\"#\"},\"maxLength\":9}", json.data),
                    "input…[0][0]");
    assert_contains(verdict("{\"oneOf\":[{\"$ref\":\"#\"}],\"unevaluatedItems\":false}", json.data),
                    "nested too deeply");

    buf_truncate(&json, 0);
    repeat(&json, "[", 1 << 20);
    assert_contains(verdict("true", json.data), "is nested more than");
    return NULL;
}

static void large_values_fit_a_small_stack(void **state)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 << 20);
    assert_int_equal(pthread_create(&thread, &attributes, check_large_values, NULL), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_keyword_allows_and_refuses),
        cmocka_unit_test(patterns_mean_what_they_do_in_javascript),
        cmocka_unit_test(what_cannot_be_honoured_does_not_compile),
        cmocka_unit_test(a_lenient_check_allows_all_that_its_schema_does),
        cmocka_unit_test(no_verdict_refuses_even_under_not),
        cmocka_unit_test(large_values_fit_a_small_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
