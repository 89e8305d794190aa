/* A tenant's policy under its operator's, on the decider alone, with no packet sent. */
#include "support/policies.h"

#include "support/http_feed.h"

#include <stdio.h>

#define ALL "'allow-all'"
#define HOLDS "{'match':{'method':['POST']},'approval':true}"
#define SETS "{'transform':[{'headers':{'x-key':'a literal value'}}]}"
#define RULES(rules) "{'allow':{'*':[],'a.test':[" rules "]}}"

static bool lets(const char *own, const char *ceiling, struct destination to)
{
    auto_policy struct policy *policy = policy_under(own, ceiling);
    return decide(policy, &to, NULL).allows;
}

static void both_must_allow(void **state)
{
    struct destination to = destination_of("a.test", 443, PUBLIC);
    assert_true(lets("{'allow':['a.test']}", ALL, to) && lets(ALL, "{'allow':['*.test']}", to));
    assert_false(lets("'deny-all'", ALL, to) || lets(ALL, "{'allow':['b.test']}", to));
    static const char denies[] = "{'allow':['*'],'subnets':{'deny':['93.0.0.0/8']}}";
    assert_false(lets(ALL, denies, to) || lets(denies, ALL, to));
}

static void only_the_operator_opens_what_is_not_public(void **state)
{
    static const char *const addresses[] = { "169.254.169.254", "127.0.0.1", "10.1.2.3",
                                             "fd00::1" };
    for (size_t i = 0; i < ARRAY_LEN(addresses); i++) {
        char own[400], listed[200];
        struct destination named = destination_of("a.test", 80, addresses[i]),
                           bare = destination_of(addresses[i], 80, NULL), forward = named;
        forward.is_forward = forward.is_tenants = true;
        snprintf(own, sizeof(own), "{'allow':['a.test','%s'],'subnets':{'allow':['%s']}}",
                 authority_of(&bare.host, 80).text, addresses[i]);
        snprintf(listed, sizeof(listed), "{'allow':['a.test'],'privateRanges':['%s']}",
                 addresses[i]);
        assert_false(lets(own, ALL, named) || lets(own, ALL, bare) || lets(own, ALL, forward));
        assert_true(lets("{'allow':['a.test']}", listed, named) && lets(own, listed, forward));
        assert_false(lets(ALL, listed, named) || lets(own, listed, bare));
    }
}

static void a_guarded_port_takes_no_bare_address_and_no_unread_name(void **state)
{
    auto_policy struct policy *policy =
        policy_under(ALL, "{'allow':{'*':[],'b.test':[],'a.test':[" HOLDS "]}}");
    const struct {
        struct destination to;
        bool allows, is_read;
    } cases[] = {
        { destination_of(PUBLIC, 443, NULL), false, false },
        { destination_of(PUBLIC, 22, NULL), true, false },
        { destination_of("tenants.test", 443, PUBLIC), true, true },
        { destination_of("tenants.test", 22, PUBLIC), true, false },
        { destination_of("b.test", 443, PUBLIC), true, false },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct verdict verdict = decide(policy, &cases[i].to, NULL);
        assert_int_equal(verdict.allows, cases[i].allows);
        assert_int_equal(verdict.has_rules, cases[i].is_read);
    }
    assert_true(lets(ALL, ALL, cases[0].to));
}

/* "refused", or whose rule it follows and whether it is held. */
static const char *outcome_of(const char *head, const char *own, const char *ceiling)
{
    static char result[32];
    auto_policy struct policy *policy = policy_under(own, ceiling);
    auto_with(http_reader_free) struct http_reader reader = { 0 };
    auto_with(http_request_free) struct http_request request = { 0 };
    struct destination to = destination_of("a.test", 443, PUBLIC);
    assert_true(http_feed(&reader, HTTP_A_REQUEST, span_of(head), 99, NULL) > 0);
    assert_int_equal(http_request_read(&request, &reader.head, &(struct error){ 0 }), 0);
    struct verdict verdict = decide(policy, &to, &request);
    snprintf(result, sizeof(result), "%s%s",
             !verdict.allows            ? "refused"
             : !verdict.rule            ? "none"
             : verdict.rule->is_tenants ? "tenant"
                                        : "operator",
             verdict.needs_approval ? " held" : "");
    return result;
}

static const char *outcome(const char *own, const char *ceiling)
{
    return outcome_of("POST / HTTP/1.1\r\nHost: a.test\r\n\r\n", own, ceiling);
}

#define IN_SCOPE(action) "{'match':{'path':{'startsWith':'/@acme/'}}," action "}"

static void an_escaped_scope_sheds_no_rule_of_the_operators(void **state)
{
    static const char head[] = "PUT /@acme%2fui HTTP/1.1\r\nHost: a.test\r\n\r\n";
    static const char own[] = RULES(IN_SCOPE("'transform':[{'headers':{'authorization':'mine'}}]"));
    assert_string_equal(outcome_of(head, own, ALL), "tenant");
    assert_string_equal(outcome_of(head, own, RULES(IN_SCOPE("'deny':true"))), "refused");
    assert_string_equal(outcome_of(head, own, RULES(IN_SCOPE("'approval':true"))), "tenant held");
    assert_string_equal(outcome_of(head, ALL, RULES(IN_SCOPE("'approval':false") ",{'deny':true}")),
                        "operator");
}

static void the_operators_rules_win(void **state)
{
    static const char *const cases[][3] = {
        { ALL, RULES(HOLDS), "operator held" },
        { RULES("{'approval':false}"), RULES(HOLDS), "operator held" },
        { RULES(SETS), RULES(HOLDS), "refused" },
        { RULES("{'transform':[{'headers':{'Authorization':'mine'}}]}"), RULES(HOLDS),
          "tenant held" },
        { RULES(SETS), RULES("{'match':{'method':['PUT']},'approval':true}"), "tenant" },
        { RULES(HOLDS), RULES(SETS), "operator held" },
        { RULES(SETS), ALL, "tenant" },
        { RULES("{'response':{'statusCode':200}}"), RULES(HOLDS), "tenant" },
        { RULES(SETS), RULES("{'response':{'statusCode':200}}"), "operator" },
        { RULES(SETS), RULES("{'deny':true}"), "refused" },
        { RULES("{'deny':true}"), RULES(SETS), "refused" },
        { RULES(SETS), RULES(SETS), "refused" },
        { RULES("{'forwardURL':'https://b.test'}"), RULES(HOLDS), "refused" },
        { RULES(SETS), RULES("{'match':{'headers':[{'key':{'exact':'x-key'}}]},'deny':true}"),
          "refused" },
        { RULES("{'transform':[{'headers':{'X_HTTP_Method':'PUT'}}]}"),
          RULES("{'match':{'method':['PUT']},'deny':true}"), "refused" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (strcmp(outcome(cases[i][0], cases[i][1]), cases[i][2]) != 0)
            fail_msg("%s under %s: %s\n", cases[i][0], cases[i][1],
                     outcome(cases[i][0], cases[i][1]));
}

static void each_limit_is_the_lower(void **state)
{
    auto_policy struct policy *policy =
        policy_under("{'limits':{'bytes':9,'connections':9}}",
                     "{'limits':{'connections':5,'approvalSeconds':900}}");
    assert_true(policy->limits.bytes == 9 && policy->limits.connections == 5 &&
                policy->limits.approval_seconds == 900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_must_allow),
        cmocka_unit_test(only_the_operator_opens_what_is_not_public),
        cmocka_unit_test(a_guarded_port_takes_no_bare_address_and_no_unread_name),
        cmocka_unit_test(the_operators_rules_win),
        cmocka_unit_test(an_escaped_scope_sheds_no_rule_of_the_operators),
        cmocka_unit_test(each_limit_is_the_lower),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
