#include "support/check.h"

#include "policy/policy.h"

#include <errno.h>

#define RULE(text) "{'allow':{'a.test':[{},{" text "}]}}"
#define AT_RULE "allow[\"a.test\"][1]"
#define VALUE(text) RULE("'transform':[{'headers':{'k':" text "}}]")
#define AT_VALUE AT_RULE ".transform[0].headers.k"

/* With ' for ", to keep the cases readable. */
static struct error refusal_of(const char *text)
{
    auto_free char *json = strdup(text);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    struct policy *policy = NULL;
    struct error err;
    if (policy_parse(span_of(json), &policy, &err) != ERR_INVALID || policy)
        fail_msg("not refused: %.200s\n", text);
    return err;
}

static void a_wrong_policy_is_refused_with_the_path_of_its_key(void **state)
{
    static const char *const cases[][2] = {
        { "", "not valid JSON: expected a JSON value at line 1, column 1" },
        { "'allow_all'", "the policy must be an object" },
        { "{'allow':[],\n'allow':[\n'*']}", "duplicate key at line 2, column 8" },
        { "{'allow':{'a.test\\u0000.b':[]}}", "allow[\"a.test\\u0000.b\"] is not a host" },
        { "{'limits':{'bytes':1e3}}", "limits.bytes must be a whole number" },
        { "{'limits':{'bytes':9223372036854775808}}", "limits.bytes must be a whole number" },
        { "{'later':1,'version':2}", "version must be 1" },
        { RULE("'deny':null"), AT_RULE ".deny must be true or false" },
        { RULE("'match':null"), AT_RULE ".match must be an object" },
        { VALUE("'a\\u0000b'"), AT_VALUE " has a NUL" },
        { "{'version':2}", "version must be 1" },
        { "{'deny':['a.test']}", "deny is not a known key" },
        { "{'allow':null}", "allow must be an array" },
        { "{'allow':['a.test',1]}", "allow[1] must be a string" },
        { "{'allow':{'a.test':{}}}", "allow[\"a.test\"] must be an array" },
        { "{'allow':{'a.test':[{}],'A.test.':[{}]}}", "are the same host" },
        { "{'subnets':{'denied':[]}}", "subnets.denied is not a known key" },
        { "{'subnets':{'deny':'10.0.0.0/8'}}", "subnets.deny must be an array" },
        { "{'subnets':{'deny':['10.0.0.1/8']}}", "subnets.deny[0] is not a range" },
        { "{'privateRanges':['10.0.0.0/33']}", "privateRanges[0] is not a range" },
        { "{'limits':{'bytes':0}}", "limits.bytes must be a whole number" },
        { "{'limits':{'connections':1025}}", "limits.connections must be a whole number" },
        { RULE("'deny':'true'"), AT_RULE ".deny must be true or false" },
        { RULE("'deny':true,'approval':true"), AT_RULE " can deny" },
        { RULE("'match':[]"), AT_RULE ".match must be an object" },
        { RULE("'match':{'method':[]}"), AT_RULE ".match.method is empty" },
        { RULE("'match':{'method':['PSOT']}"), AT_RULE ".match.method[0] is not an HTTP method" },
        { RULE("'match':{'path':'/a'}"), AT_RULE ".match.path must be an object" },
        { RULE("'match':{'path':{}}"), AT_RULE ".match.path must have one of" },
        { RULE("'match':{'path':{'exact':'a'}}"), AT_RULE ".match.path.exact must be a plain" },
        { RULE("'match':{'path':{'regex':'('}}"), AT_RULE ".match.path.regex is not a valid" },
        { RULE("'match':{'headers':[{'name':{}}]}"), AT_RULE ".match.headers[0].name is not a" },
        { RULE("'response':{}"), AT_RULE ".response.statusCode is missing" },
        { RULE("'response':{'statusCode':200,'headers':{'a':'\\r\\nb: c'}}"),
          "headers.a has a line" },
        { RULE("'forwardURL':'http://b.test'"), AT_RULE ".forwardURL must start with https://" },
        { RULE("'forwardURL':'https://a.test@b.test'"), AT_RULE ".forwardURL must be a host" },
        { RULE("'transform':[{'headers':{'Host':'b'}}]"), "headers.Host is a header that the" },
        { RULE("'transform':[{'headers':{'a-b':'1','A_B':'2'}}]"), "is set twice" },
        { VALUE("'a\\nb'"), AT_VALUE " has a line break" },
        { VALUE("{'env':'A','file':'b'}"), AT_VALUE " must have one of" },
        { VALUE("{'env':'A','ttlSeconds':1}"), AT_VALUE ".ttlSeconds is only for" },
        { VALUE("{'command':'mint --now'}"), AT_VALUE ".command must be an array" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err = refusal_of(cases[i][0]);
        assert_contains(err.message, cases[i][1]);
    }
}

static void what_is_not_one_host_is_refused(void **state)
{
    static const char *const hosts[] = {
        "",
        ".",
        "a..test",
        "a.test..",
        " a.test",
        "a*.test",
        "*a.test",
        "a.*.test",
        "*.*.test",
        "*.",
        "*.10.0.0.1",
        "a.test:",
        "a.test:0",
        "a.test:65536",
        "a.test:+80",
        "a.test/",
        "https://a.test",
        "me@a.test",
        "127.1",
        "0x7f.0.0.1",
        "010.0.0.1",
        "2130706433",
        "::1",
        "[a.test]",
        "[fe80::1%eth0]",
        "a\\u0000.test",
        "a\\n.test",
        "a\\u202e.test",
    };
    for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
        auto_buf struct buf text = { 0 };
        buf_printf(&text, "{'allow':['%s']}", hosts[i]);
        struct error err = refusal_of(text.data);
        assert_contains(err.message, strstr(hosts[i], "0000") ? "NUL" : "allow[0] is not a host");
    }
}

static void a_host_has_one_form(void **state)
{
    static const char *const cases[][2] = {
        { "A.Test.", "a.test" },
        { "BÜCHER.test", "xn--bcher-kva.test" },
        { "bu\xcc\x88"
          "cher。test",
          "xn--bcher-kva.test" },
        { "faß.test", "xn--fa-hia.test" },
        { "::FFFF:a00:1", "10.0.0.1" },
        { "2001:DB8:0::01", "2001:db8::1" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct host host;
        assert_true(host_parse_written(span_of(cases[i][0]), &host));
        assert_string_equal(host.text, cases[i][1]);
    }
    assert_false(host_parse(span_of("bücher.test"), &(struct host){ 0 }));
    assert_false(host_parse((struct span){ "a.test\0.b", 9 }, &(struct host){ 0 }));
}

static void a_refusal_quotes_no_value(void **state)
{
    static const char *const cases[] = { VALUE("hunter2"), VALUE("'hunter2\\q'"),
                                         VALUE("'hunter2\\n'"), VALUE("['hunter2']"),
                                         VALUE("'a' 'hunter2'") };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err = refusal_of(cases[i]);
        assert_null(strstr(err.message, "hunter"));
    }
}

static bool has_equal_rules(const char *left, const char *right)
{
    auto_buf struct buf text = { 0 };
    auto_policy struct policy *policy = NULL;
    buf_printf(&text, "{\"allow\":{\"a.test\":[%s,%s]}}", left, right);
    assert_int_equal(policy_parse(buf_span(&text), &policy, &(struct error){ 0 }), 0);
    struct rule *rules = buf_items(&buf_items(&policy->entries, struct entry)->rules, struct rule);
    return rule_equals(&rules[0], &rules[1]);
}

static void rules_are_equal_however_they_are_laid_out(void **state)
{
    const char *rule = "{\"deny\":true,\"match\":{}}";
    assert_true(has_equal_rules(rule, "{ \"match\": {}, \"deny\": true }"));
    assert_false(has_equal_rules(rule, "{\"deny\":false,\"match\":{}}"));
}

static void a_policy_has_a_size_limit(void **state)
{
    auto_buf struct buf text = { 0 };
    auto_policy struct policy *policy = NULL;
    struct error err;
    buf_printf(&text, "{}%*s", MAX_POLICY_BYTES - 2, "");
    assert_int_equal(policy_parse(buf_span(&text), &policy, &err), 0);
    buf_add_char(&text, ' ');
    err = refusal_of(text.data);
    assert_contains(err.message, "size limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_policy_is_refused_with_the_path_of_its_key),
        cmocka_unit_test(what_is_not_one_host_is_refused),
        cmocka_unit_test(a_host_has_one_form),
        cmocka_unit_test(a_refusal_quotes_no_value),
        cmocka_unit_test(rules_are_equal_however_they_are_laid_out),
        cmocka_unit_test(a_policy_has_a_size_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
