/* The decider alone, so that public and special addresses are judged with no packet sent. */
#include "support/policies.h"

#include "http/reader.h"
#include "policy/decide.h"

#include <stdio.h>

static bool lets(const char *text, struct destination to)
{
    auto_policy struct policy *policy = policy_of(text);
    return decide(policy, &to, NULL).allows;
}

static bool allows(const char *text, const char *host, uint16_t port, const char *address)
{
    return lets(text, destination_of(host, port, address));
}

static const char *const special[] = {
    "0.0.0.0",
    "0.255.255.255",
    "10.0.0.0",
    "10.255.255.255",
    "100.64.0.0",
    "100.100.100.200",
    "100.127.255.255",
    "127.0.0.1",
    "127.255.255.255",
    "168.63.129.16",
    "169.254.169.254",
    "169.254.170.2",
    "172.16.0.0",
    "172.31.255.255",
    "192.0.0.192",
    "192.0.2.1",
    "192.88.99.1",
    "192.168.0.1",
    "198.18.0.1",
    "198.19.255.255",
    "198.51.100.1",
    "203.0.113.1",
    "224.0.0.1",
    "239.255.255.255",
    "240.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "fc00::1",
    "fd00:ec2::254",
    "fe80::1",
    "fec0::1",
    "ff02::1",
    "100::1",
    "2001::1",
    "2001:db8::1",
    "3fff::1",
    "64:ff9b:1::1",
    "2002:5db8:d822::1",
};

static const char *const public[] = {
    "1.0.0.0",
    "9.255.255.255",
    "11.0.0.0",
    "100.63.255.255",
    "100.128.0.0",
    "126.255.255.255",
    "128.0.0.0",
    "169.253.255.255",
    "169.255.0.0",
    "172.15.255.255",
    "172.32.0.0",
    "192.169.0.0",
    "198.17.255.255",
    "198.20.0.0",
    "223.255.255.255",
    "2606:2800:220:1::1",
    "2001:200::1",
    "::ffff:93.184.216.34",
    "64:ff9b::93.184.216.34",
};

static const char *const wide_policies[] = {
    "'allow-all'",
    "{'allow':['*']}",
    "{'allow':{'*':[{}]}}",
    "{'allow':['a.test'],'subnets':{'allow':['0.0.0.0/0','::/0']}}",
};

static void assert_wide_policies(const char *address, bool expected)
{
    struct destination forward = destination_of("b.test", 443, address);
    forward.is_forward = true;
    for (size_t i = 0; i < ARRAY_LEN(wide_policies); i++)
        if (allows(wide_policies[i], "a.test", 80, address) != expected ||
            allows(wide_policies[i], address, 80, NULL) != expected ||
            lets(wide_policies[i], forward) != expected)
            fail_msg("%s with %s\n", address, wide_policies[i]);
}

static void everything_means_public_addresses(void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(public); i++)
        assert_wide_policies(public[i], true);
    for (size_t i = 0; i < ARRAY_LEN(special); i++)
        assert_wide_policies(special[i], false);
    assert_true(allows("'allow-all'", "a.test", 5432, PUBLIC));
    assert_false(
        allows("{'allow':['*'],'privateRanges':['10.0.0.0/8']}", "a.test", 80, "10.0.0.1"));
}

static void no_ipv6_form_of_a_special_address_passes(void **state)
{
    static const char *const prefixes[] = { "::ffff:", "::", "64:ff9b::", "::ffff:0:" };
    for (size_t i = 0; !strchr(special[i], ':'); i++) {
        for (size_t j = 0; j < ARRAY_LEN(prefixes); j++) {
            char text[64];
            snprintf(text, sizeof(text), "%s%s", prefixes[j], special[i]);
            assert_wide_policies(text, false);
        }
    }
    assert_wide_policies("2002:a9fe:a9fe::1", false);
}

static void a_special_address_passes_once_it_is_listed(void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(special); i++) {
        char ranges[128], subnets[128];
        snprintf(ranges, sizeof(ranges), "{'allow':['a.test'],'privateRanges':['%s']}", special[i]);
        snprintf(subnets, sizeof(subnets), "{'subnets':{'allow':['%s']}}", special[i]);
        assert_true(allows(ranges, "a.test", 80, special[i]));
        assert_false(allows(ranges, special[i], 80, NULL));
        assert_false(allows(ranges, "a.test", 80, special[(i + 1) % ARRAY_LEN(special)]));
        assert_true(allows(subnets, special[i], 22, NULL));
        assert_false(allows(subnets, "a.test", 22, special[i]));
    }
    assert_true(allows("{'subnets':{'allow':['169.254.0.0/16']}}", "169.254.169.254", 80, NULL));
    assert_false(allows("{'subnets':{'allow':['128.0.0.0/1']}}", "169.254.169.254", 80, NULL));
}

static void a_public_address_of_the_host_must_be_listed_too(void **state)
{
    struct destination own = destination_of("a.test", 80, PUBLIC),
                       translated = destination_of("a.test", 80, "64:ff9b::" PUBLIC);
    own.is_own = translated.is_own = true;
    for (size_t i = 0; i < ARRAY_LEN(wide_policies); i++)
        assert_false(lets(wide_policies[i], own) || lets(wide_policies[i], translated));
    assert_false(lets("{'allow':['a.test'],'subnets':{'allow':['93.0.0.0/8']}}", own));
    assert_true(lets("{'allow':['a.test'],'subnets':{'allow':['93.184.216.0/24']}}", own));
    assert_true(lets("{'allow':['a.test'],'privateRanges':['" PUBLIC "']}", own));
}

static void a_denied_subnet_wins_in_every_form(void **state)
{
    static const char policy[] = "{'allow':['*','a.test','" PUBLIC "'],'privateRanges':['" PUBLIC
                                 "'],'subnets':{'allow':['" PUBLIC "','2002::/16'],"
                                 "'deny':['93.184.0.0/16']}}";
    static const char *const forms[] = { PUBLIC, "::ffff:93.184.216.34", "64:ff9b::93.184.216.34",
                                         "2002:5db8:d822::1" };
    for (size_t i = 0; i < ARRAY_LEN(forms); i++)
        assert_false(allows(policy, "a.test", 80, forms[i]) || allows(policy, forms[i], 80, NULL));
    assert_true(allows(policy, "a.test", 80, "93.185.0.0"));
}

static void every_hint_admits_what_was_refused(void **state)
{
    const struct destination cases[] = {
        destination_of("a.test", 0, NULL),    destination_of("a.test", 443, PUBLIC),
        destination_of("a.test", 22, PUBLIC), destination_of(PUBLIC, 80, NULL),
        destination_of("fd00::1", 22, NULL),  destination_of("10.0.0.1", 443, NULL),
    };
    auto_policy struct policy *nothing = policy_of("{}");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct verdict verdict = decide(nothing, &cases[i], NULL);
        char text[400];
        snprintf(text, sizeof(text), "{'allow':['%s']}", verdict.hint.text);
        assert_true(!verdict.allows && lets(text, cases[i]));
    }
}

/* The key of the rule that it matched, "none", or why it is refused. */
static const char *outcome(const char *text, const char *start, const char *headers)
{
    static char result[256];
    auto_policy struct policy *policy = policy_of(text);
    auto_buf struct buf bytes = { 0 };
    auto_with(http_reader_free) struct http_reader reader = { 0 };
    auto_with(http_request_free) struct http_request request = { 0 };
    struct error err;
    buf_printf(&bytes, "%s HTTP/1.1\r\nHost: a.b.test\r\n%s\r\n", start, headers);
    http_reader_start(&reader, HTTP_A_REQUEST, NULL, NULL);
    assert_int_equal(http_read(&reader, buf_span(&bytes), &err), bytes.len);
    assert_int_equal(http_request_read(&request, &reader.head, &(struct error){ 0 }), 0);
    struct destination to = destination_of("a.b.test", 443, NULL);
    struct verdict verdict = decide(policy, &to, &request);
    snprintf(result, sizeof(result), "%s",
             !verdict.allows ? verdict.reason
             : verdict.rule  ? verdict.key
                             : "none");
    return result;
}

static void a_narrow_entry_comes_first_and_sheds_no_rule(void **state)
{
    static const char policy[] = "{'allow':{'*':[{'match':{'method':['DELETE']},'deny':true}],"
                                 "'*.test':[{'match':{'method':['GET','PUT']}}],'*.b.test':[],"
                                 "'a.b.test':[{'match':{'method':['GET']}}]}}";
    assert_string_equal(outcome(policy, "GET /", ""), "allow[\"a.b.test\"][0]");
    assert_string_equal(outcome(policy, "PUT /", ""), "allow[\"*.test\"][0]");
    assert_string_equal(outcome(policy, "DELETE /", ""), "a rule denies it");
    assert_string_equal(outcome(policy, "POST /", ""), "none");
}

#define ONE_RULE(match) "{'allow':{'a.b.test':[{'match':" match "}]}}"

static void a_request_with_two_readings_is_refused(void **state)
{
    static const char query[] =
        ONE_RULE("{'queryString':[{'key':{'exact':'k'},'value':{'exact':'v'}}]}"),
                      header[] =
                          ONE_RULE("{'headers':[{'key':{'exact':'a-b'},'value':{'exact':'v'}}]}"),
                      method[] = ONE_RULE("{'method':['GET']}"),
                      path[] = ONE_RULE("{'path':{'exact':'/a/b'}}");
    assert_contains(outcome(query, "GET /?k=v&k=v", ""), "[0]");
    assert_contains(outcome(query, "GET /?k=v&%6b=w", ""), "two ways");
    assert_contains(outcome(header, "GET /", "A-B: v\r\n"), "[0]");
    assert_contains(outcome(header, "GET /", "A-B: v\r\na_b: w\r\n"), "two ways");
    assert_contains(outcome(method, "GET /?_method=get", ""), "[0]");
    assert_contains(outcome(method, "GET /?_method=DELETE", ""), "two ways");
    assert_contains(outcome(path, "GET /a/./b", ""), "[0]");
    assert_contains(outcome(path, "GET /a%2Fb", ""), "two ways");
    assert_contains(outcome(path, "GET /a;x/b", ""), "two ways");
    assert_contains(outcome(path, "GET /a/%252e%252e/b", ""), "dot segment");
    assert_string_equal(outcome(path, "GET /c%2Fd", ""), "none");
}

#define RULES(rules) "{'allow':{'a.b.test':[" rules "]}}"
#define PATH(kind, text) "'match':{'path':{'" kind "':'" text "'}}"
#define SCOPE PATH("startsWith", "/@acme/")

static void a_rule_for_an_npm_scope_matches_its_escaped_slash(void **state)
{
    static const char only_scope[] = RULES("{" SCOPE "},{'deny':true}");
    static const char *const cases[][3] = {
        { only_scope, "GET /@acme%2fui", "[0]" },
        { only_scope, "GET /@acme%2Fui/1.0.0", "[0]" },
        { only_scope, "GET /@acme/ui/-/ui-1.0.0.tgz", "[0]" },
        { only_scope, "GET /@acme-evil%2fui", "denies" },
        { RULES("{" PATH("exact", "/npm/@acme/ui") "}"), "GET /npm/@acme%2fui", "[0]" },
        { RULES("{" PATH("regex", "^/@acme/[a-z]+$") "}"), "GET /@acme%2fui", "[0]" },
        { RULES("{" PATH("exact", "/@acme%2fui") "}"), "GET /@acme%2fui", "[0]" },
        { RULES("{" SCOPE ",'approval':true}"), "PUT /@acme%2fui", "[0]" },
        { RULES("{" SCOPE ",'deny':true}"), "GET /@acme%2fui", "denies" },
        { RULES("{" SCOPE ",'deny':true}"), "GET /@other%2fui", "none" },
        { RULES("{" SCOPE "},{" PATH("startsWith", "/@") ",'deny':true}"), "GET /@acme%2fui",
          "[0]" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_contains(outcome(cases[i][0], cases[i][1], ""), cases[i][2]);
}

static void no_other_escaped_slash_passes_for_a_scopes(void **state)
{
    static const char *const requests[] = {
        "GET /@acme%2f..", "GET /@acme%2f%2e%2e/x", "GET /@acme%2f..%2fx",
        "GET /@acme%2f",   "GET /@acme%2fa%2fb",    "GET /@acme%252fui",
        "GET /@acme%5cui", "GET /@acme%2fui;x",     "GET /@acme%2fui/../x",
        "GET /@ACME%2fui", "GET /@acme;x%2fui",     "GET /%2f@acme%2fui",
    };
    for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
        const char *result = outcome(RULES("{" SCOPE "},{'deny':true}"), requests[i], "");
        assert_true(strstr(result, "denies") || strstr(result, "dot segment"));
    }
    /* A server that decodes it would see one segment more than the rule allows. */
    static const char one_segment[] = RULES("{" PATH("regex", "^/u/[^/]+$") "},{'deny':true}");
    assert_contains(outcome(one_segment, "GET /u/@me", ""), "[0]");
    assert_contains(outcome(one_segment, "GET /u/@me%2fkeys", ""), "denies");
}

static void a_rule_that_stops_the_escaped_path_still_does(void **state)
{
    static const char *const cases[][2] = {
        { RULES("{" PATH("regex", "%2F") ",'deny':true},{" SCOPE "}"), "denies" },
        { RULES("{" SCOPE "},{" PATH("regex", "%2F") ",'deny':true}"), "denies" },
        { RULES("{" PATH("regex", "^/@acme%2f") ",'deny':true}"), "denies" },
        { RULES("{" SCOPE "},{" PATH("regex", "^/[^/]+$") ",'approval':true}"), "two ways" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_contains(outcome(cases[i][0], "GET /@acme%2fui", ""), cases[i][1]);
}

static void case_and_a_final_slash_dodge_no_rule(void **state)
{
    static const char *const policies[] = { ONE_RULE("{'path':{'exact':'/a/b'}}"),
                                            ONE_RULE("{'path':{'regex':'^/a/b$'}}") };
    for (size_t i = 0; i < ARRAY_LEN(policies); i++) {
        assert_contains(outcome(policies[i], "GET /a/b", ""), "[0]");
        assert_contains(outcome(policies[i], "GET /a/b/", ""), "two ways");
        assert_contains(outcome(policies[i], "GET /a/b/.", ""), "two ways");
        assert_contains(outcome(policies[i], "GET /A/b", ""), "two ways");
        assert_string_equal(outcome(policies[i], "GET /a/bc", ""), "none");
    }
    static const char folder[] = ONE_RULE("{'path':{'startsWith':'/a/'}}"),
                      hidden[] = ONE_RULE("{'path':{'startsWith':'/.'}}");
    assert_contains(outcome(folder, "GET /a/B/", ""), "[0]");
    assert_contains(outcome(folder, "GET /a", ""), "two ways");
    assert_string_equal(outcome(folder, "GET /ab", ""), "none");
    assert_contains(outcome(hidden, "GET /.git", ""), "[0]");
    assert_string_equal(outcome(hidden, "GET /git", ""), "none");
}

static void a_key_that_a_pattern_finds_cannot_be_repeated_either(void **state)
{
    static const char policy[] =
        ONE_RULE("{'queryString':[{'key':{'regex':'^k'},'value':{'exact':'v'}}]}");
    assert_contains(outcome(policy, "GET /?kk=w&k=v", ""), "[0]");
    assert_contains(outcome(policy, "GET /?k=v&k=w", ""), "two ways");
}

static void a_rule_for_reading_opens_no_websocket(void **state)
{
    static const char upgrade[] = "Connection: upgrade\r\nUpgrade: websocket\r\n";
    assert_contains(outcome(ONE_RULE("{'method':['GET']}"), "GET /", upgrade), "WEBSOCKET");
    assert_contains(outcome(ONE_RULE("{'method':['GET']},'deny':true"), "GET /", upgrade),
                    "denies");
    assert_contains(outcome(ONE_RULE("{'method':['WEBSOCKET']}"), "GET /", upgrade), "[0]");
    assert_string_equal(outcome(ONE_RULE("{'method':['WEBSOCKET']}"), "GET /", ""), "none");
    assert_contains(outcome(ONE_RULE("{}"), "GET /", upgrade), "[0]");
}

static void a_pattern_that_reaches_its_limit_denies(void **state)
{
    static const char policy[] = ONE_RULE("{'path':{'regex':'^/(a+)+$'}}");
    assert_contains(outcome(policy, "GET /aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", ""), "[0]");
    assert_contains(outcome(policy, "GET /aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab", ""), "limit");

    /* It is tried at every offset, and each try passes over all the rest. */
    static const char unanchored[] = ONE_RULE("{'path':{'regex':'[a-z/]+[0-9]'}}");
    auto_buf struct buf line = { 0 };
    buf_add_str(&line, "GET ");
    for (int i = 0; i < 30000; i++) {
        buf_add_str(&line, "/a");
        if (i == 1000)
            assert_string_equal(outcome(unanchored, line.data, ""), "none");
    }
    assert_contains(outcome(unanchored, line.data, ""), "limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_means_public_addresses),
        cmocka_unit_test(no_ipv6_form_of_a_special_address_passes),
        cmocka_unit_test(a_special_address_passes_once_it_is_listed),
        cmocka_unit_test(a_public_address_of_the_host_must_be_listed_too),
        cmocka_unit_test(a_denied_subnet_wins_in_every_form),
        cmocka_unit_test(every_hint_admits_what_was_refused),
        cmocka_unit_test(a_narrow_entry_comes_first_and_sheds_no_rule),
        cmocka_unit_test(a_request_with_two_readings_is_refused),
        cmocka_unit_test(a_rule_for_an_npm_scope_matches_its_escaped_slash),
        cmocka_unit_test(no_other_escaped_slash_passes_for_a_scopes),
        cmocka_unit_test(a_rule_that_stops_the_escaped_path_still_does),
        cmocka_unit_test(case_and_a_final_slash_dodge_no_rule),
        cmocka_unit_test(a_key_that_a_pattern_finds_cannot_be_repeated_either),
        cmocka_unit_test(a_rule_for_reading_opens_no_websocket),
        cmocka_unit_test(a_pattern_that_reaches_its_limit_denies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
