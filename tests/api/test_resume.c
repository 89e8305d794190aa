/* Pausing and resuming with self-contained tokens. */
#include "support/harness.h"

static void log_in(cordon_call *call, void *data)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    if (!info->resolution) {
        cordon_call_interrupt(call, "{\"need\":\"code\"}", CORDON_NUL_TERMINATED);
        return;
    }
    assert_string_equal(info->payload, "{\"need\":\"code\"}");
    cordon_call_return(call, info->resolution, CORDON_NUL_TERMINATED);
}

static const struct cordon_function tools[] = {
    { .name = "t.echo", .handler = echo },
    { .name = "t.pay", .flags = CORDON_APPROVAL, .handler = echo },
    { .name = "t.login", .handler = log_in },
};

#define TOOLS FUNCTIONS(tools), SECRET
#define REUSING TOOLS, .reusable_tokens = true

static const char pay[] = "await t.echo(0); return await t.pay(1)";

static const char *paused_on_pay(void)
{
    return assert_paused(execute(OPTIONS(.source = pay, TOOLS)), 1);
}

static void any_subset_of_a_batch_can_be_resolved(void **state)
{
    cordon_run *first = execute(
        OPTIONS(.source = "console.log('before'); const all = await Promise.allSettled("
                          "[t.pay(1), t.pay(2), t.login(), t.echo(4)]); console.log('after');"
                          "return all.map(r => r.value ?? r.reason.code + ' ' + r.reason.message)",
                TOOLS));
    cordon_run *second =
        execute(OPTIONS(.continuation = assert_paused(first, 3), TOOLS,
                        DECIDE(interruption_at(first, 1)->interruption_id, CORDON_APPROVE)));
    const char *token = assert_paused(second, 2);
    assert_string_equal(interruption_at(second, 0)->interruption_id,
                        interruption_at(first, 0)->interruption_id);
    assert_int_equal(cordon_run_result(second)->log_count, 0);
    assert_effects("t.echo[4] t.pay[2] ");

    const struct cordon_resolution rest[] = {
        { interruption_at(second, 1)->interruption_id, CORDON_RESOLVE, "{\"code\":9}" },
        { NULL, CORDON_DENY, "too much" },
    };
    cordon_run *last =
        execute(OPTIONS(.continuation = token, TOOLS, .resolutions = rest, .resolution_count = 2));
    assert_completed(
        last, "[\"RUN_CALL_DENIED The call to t.pay was denied: too much\",2,{\"code\":9},4]");
    assert_effects("t.echo[4] t.pay[2] ");
    assert_int_equal(cordon_run_result(last)->log_count, 1);
    assert_string_equal(cordon_run_result(last)->logs[0].text, "after");
    assert_string_equal(cordon_run_id(last), cordon_run_id(first));
}

static void an_approval_takes_only_true_or_false(void **state)
{
    const char *token = paused_on_pay();
    assert_failed(
        execute(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_RESOLVE, "\"no\""))),
        "RUN_PROTOCOL_ERROR", "only true or false");
    assert_failed(
        execute(OPTIONS(.continuation = token, REUSING, DECIDE(NULL, CORDON_RESOLVE, "false"))),
        "RUN_CALL_DENIED", "denied");
    assert_string_equal(assert_paused(execute(OPTIONS(.continuation = token, TOOLS)), 1), token);
    assert_effects("t.echo[0] ");
    assert_completed(
        execute(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_RESOLVE, "true"))), "1");
}

static void answering_a_question_approves_nothing(void **state)
{
    struct cordon_function login[] = { { .name = "login", .handler = log_in } };
    const char *token =
        assert_paused(execute(OPTIONS(.source = "await login()", FUNCTIONS(login), SECRET)), 1);
    login[0].flags = CORDON_APPROVAL;
    cordon_run *run =
        execute(OPTIONS(.continuation = token, FUNCTIONS(login), SECRET, APPROVE_ALL));
    assert_paused(run, 1);
    assert_int_equal(interruption_at(run, 0)->interruption_kind, CORDON_INTERRUPTION_APPROVAL);
}

static void a_token_is_bound_to_its_scope(void **state)
{
    struct cordon_run_options right = { .source = pay, TOOLS, .audience = "api", .context = "ann" };
    right.continuation = assert_paused(execute(&right), 1);
    right.resolutions = &(struct cordon_resolution){ .decision = CORDON_APPROVE };
    right.resolution_count = 1;

    static const char *const causes[] = { "audience", "context",    "source",      "secret",
                                          "t.echo",   "size limit", "interruption" };
    struct cordon_run_options wrong[] = { right, right, right, right, right, right, right };
    wrong[0].audience = NULL;
    wrong[1].context = "bob";
    wrong[2].source = "await t.echo(0); return await t.pay(1) ";
    wrong[3].secrets = &(struct cordon_secret){ "another secret, of enough length", 32 };
    wrong[4].functions = tools + 1;
    wrong[4].function_count = 2;
    wrong[5].limits.max_continuation_bytes = 100;
    wrong[6].resolutions = &(struct cordon_resolution){ "2-1-0000000000000000", CORDON_APPROVE };
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++) {
        cordon_run *run = execute(&wrong[i]);
        assert_failed(run, "RUN_PROTOCOL_ERROR", causes[i]);
        assert_int_equal(cordon_run_result(run)->call_count, i == 4 || i == 6 ? 2 : 0);
    }
    assert_effects("t.echo[0] ");
    right.function_count = 2;
    assert_completed(execute(&right), "1");
}

static void a_token_survives_a_new_key_and_a_new_function(void **state)
{
    const struct cordon_secret both[] = { { "another secret, of enough length", 32 }, test_secret };
    const struct cordon_function more[] = {
        { .name = "t.added", .handler = echo }, tools[2], tools[1], tools[0]
    };
    const char *token =
        assert_paused(execute(OPTIONS(.source = "await t.pay(Object.keys(t)); await t.pay(2);"
                                                "return await t.added().catch(e => e.message)",
                                      TOOLS)),
                      1);
    token = assert_paused(execute(OPTIONS(.continuation = token, FUNCTIONS(more), .secrets = both,
                                          .secret_count = 2, APPROVE_ALL)),
                          1);
    assert_completed(execute(OPTIONS(.continuation = token, FUNCTIONS(more), .secrets = both,
                                     .secret_count = 1, APPROVE_ALL)),
                     "\"Unknown host function: t.added. There are: t.echo, t.login, t.pay\"");
}

static void a_token_expires(void **state)
{
    const char *token = assert_paused(execute(OPTIONS(.source = pay, TOOLS, .max_age_ms = 20)), 1);
    usleep(30 * 1000);
    assert_failed(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL, .max_age_ms = 99999)),
                  "RUN_PROTOCOL_ERROR", "expired");
}

static void a_key_follows_its_call_across_forks_of_a_token(void **state)
{
    const char *token = assert_paused(
        execute(OPTIONS(.source = "const n = await t.login(); if (n > 1) await t.echo('extra');"
                                  "await t.echo('same')",
                        TOOLS)),
        1);
    cordon_run *one =
        execute(OPTIONS(.continuation = token, REUSING, DECIDE(NULL, CORDON_RESOLVE, "1")));
    cordon_run *two =
        execute(OPTIONS(.continuation = token, REUSING, DECIDE(NULL, CORDON_RESOLVE, "2")));
    assert_string_equal(call_at(one, 1)->idempotency_key, call_at(two, 2)->idempotency_key);
    assert_string_not_equal(call_at(one, 1)->idempotency_key, call_at(two, 1)->idempotency_key);
}

static void an_ended_script_asks_for_nothing(void **state)
{
    cordon_run *run = execute(
        OPTIONS(.source = "await Promise.all([t.pay(1), t.echo(2).then(() => null.x)])", TOOLS));
    assert_failed(run, "RUN_USER_SOURCE_ERROR", "null");
    assert_int_equal(call_at(run, 1)->status, CORDON_CALL_CANCELLED);
    assert_completed(
        execute(OPTIONS(.source = "return Promise.race([t.pay(1), t.echo(2)])", TOOLS)), "2");
}

static void timers_stand_still_during_a_pause(void **state)
{
    const char *token =
        assert_paused(execute(OPTIONS(.source = "const t0 = Date.now(); setInterval(() => {}, 1);"
                                                "const first = await Promise.race([t.pay('paid'),"
                                                "  new Promise(r => setTimeout(r, 1000, 'late'))]);"
                                                "return [first, Date.now() - t0 >= 1100]",
                                      TOOLS)),
                      1);
    usleep(1101 * 1000);
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL)),
                     "[\"paid\",true]");
}

static void a_token_has_a_size_limit(void **state)
{
    uint32_t len = (uint32_t)strlen(paused_on_pay());
    assert_paused(execute(OPTIONS(.source = pay, TOOLS, .limits.max_continuation_bytes = len)), 1);
    assert_failed(execute(OPTIONS(.source = pay, TOOLS, .limits.max_continuation_bytes = len - 1)),
                  "RUN_PROTOCOL_ERROR", "maxContinuationBytes");
}

static void a_short_id_names_what_came_with_the_token(void **state)
{
    const char *source = "await t.echo(0); return await t.login()";
    const char *token = assert_paused(execute(OPTIONS(.source = source, TOOLS)), 1);
    const char *const wrong[] = { "interrupt-0", "interrupt-1",  "interrupt-3",
                                  "interrupt-",  "interrupt-2 ", "interrupt-4294967298" };
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++)
        assert_failed(
            execute(OPTIONS(.continuation = token, TOOLS, DECIDE(wrong[i], CORDON_APPROVE))),
            "RUN_PROTOCOL_ERROR", "no interruption");
    assert_completed(
        execute(OPTIONS(.continuation = token, TOOLS, DECIDE("interrupt-2", CORDON_APPROVE))),
        "true");

    assert_failed(execute(OPTIONS(.continuation = paused_on_pay(), TOOLS,
                                  DECIDE("interrupt-2", CORDON_APPROVE))),
                  "RUN_PROTOCOL_ERROR", "no interruption");
    const char *handle =
        assert_paused(execute(OPTIONS(.source = source, TOOLS, .store = store)), 1);
    assert_failed(execute(OPTIONS(.continuation = handle, TOOLS, .store = store,
                                  DECIDE("interrupt-2", CORDON_APPROVE))),
                  "RUN_PROTOCOL_ERROR", "no interruption");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(any_subset_of_a_batch_can_be_resolved),
        api_test(an_approval_takes_only_true_or_false),
        api_test(answering_a_question_approves_nothing),
        api_test(a_token_is_bound_to_its_scope),
        api_test(a_token_survives_a_new_key_and_a_new_function),
        api_test(a_token_expires),
        api_test(a_key_follows_its_call_across_forks_of_a_token),
        api_test(an_ended_script_asks_for_nothing),
        api_test(timers_stand_still_during_a_pause),
        api_test(a_short_id_names_what_came_with_the_token),
        api_test(a_token_has_a_size_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
