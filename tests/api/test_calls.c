/* Calls, through the event interface and the blocking one. */
#include "support/harness.h"

#include <stdio.h>

#include <poll.h>

static const struct cordon_function tools[] = {
    { .name = "t.echo", .handler = echo },
    { .name = "t.now", .flags = CORDON_SYNC, .handler = echo },
    { .name = "alone", .handler = echo },
};

static cordon_call *expect_call(const char *arguments)
{
    cordon_call *call = expect(CORDON_EVENT_CALL).call;
    assert_string_equal(cordon_call_info(call)->arguments, arguments);
    return call;
}

static void calls_run_together_and_the_rest_queue(void **state)
{
    cordon_run *run =
        start(OPTIONS(.source = "const seen = [];"
                                "await Promise.all([1, 2, 3].map(n => t.echo(n).then(v => "
                                "seen.push(v)))); return seen",
                      FUNCTIONS(tools), .limits.max_in_flight_bridge_requests = 2));
    cordon_call *first = expect_call("[1]"), *second = expect_call("[2]");
    assert_true(stays_quiet());
    echo(second, NULL);
    echo(expect_call("[3]"), NULL);
    echo(first, NULL);
    expect(CORDON_EVENT_END);
    assert_completed(run, "[2,3,1]");
    assert_int_equal(cordon_call_return(first, "1", 1), -ECANCELED);
}

static void a_call_goes_out_when_first_awaited(void **state)
{
    assert_completed(
        execute(OPTIONS(.source = "const o = {n: 1}, a = t.echo(o), b = alone(2);"
                                  "o.n = 5; await b;"
                                  "return [await a, await a === await a, a instanceof Promise]",
                        FUNCTIONS(tools))),
        "[{\"n\":1},true,true]");
    assert_effects("alone[2] t.echo[{\"n\":1}] ");
}

static void the_losers_of_a_race_are_cancelled(void **state)
{
    static const struct cordon_function reads[] = { { .name = "t.echo",
                                                      .flags = CORDON_IDEMPOTENT } };
    cordon_run *run =
        start(OPTIONS(.source = "return await Promise.race([1, 2, 3].map(n => t.echo(n)))",
                      FUNCTIONS(reads), .limits.max_in_flight_bridge_requests = 2));
    cordon_call *slow = expect_call("[1]");
    echo(expect_call("[2]"), NULL);
    assert_contains(expect(CORDON_EVENT_LOG).log.text, "lost a race");
    assert_ptr_equal(expect(CORDON_EVENT_CANCEL).call, slow);
    expect(CORDON_EVENT_END);
    assert_completed(run, "2");
    assert_true(call_at(run, 0)->status == CORDON_CALL_CANCELLED && call_at(run, 0)->started);
    assert_int_equal(call_at(run, 1)->status, CORDON_CALL_FULFILLED);
    assert_true(call_at(run, 2)->status == CORDON_CALL_CANCELLED && !call_at(run, 2)->started);
    assert_int_equal(cordon_call_return(slow, "1", 1), -ECANCELED);
}

/* Starts a race that t.echo(2) wins, and returns the call that loses it. */
static cordon_call *start_race(cordon_run **run)
{
    *run = start(OPTIONS(.source = "const work = async () => t.echo(await t.echo(1) + 2);"
                                   "return await Promise.race([work(), t.echo(2)])",
                         FUNCTIONS(tools), SECRET));
    cordon_call *loser = expect_call("[1]");
    echo(expect_call("[2]"), NULL);
    assert_true(stays_quiet());
    return loser;
}

static void a_loser_with_an_effect_gets_a_moment_to_finish(void **state)
{
    cordon_run *run;
    echo(start_race(&run), NULL);
    assert_contains(expect(CORDON_EVENT_LOG).log.text, "lost a race");
    expect(CORDON_EVENT_END);
    assert_completed(run, "2");
    assert_int_equal(call_at(run, 0)->status, CORDON_CALL_FULFILLED);
    assert_true(call_at(run, 2)->status == CORDON_CALL_CANCELLED && !call_at(run, 2)->started);

    cordon_call *hanging = start_race(&run);
    assert_contains(expect(CORDON_EVENT_LOG).log.text, "lost a race");
    assert_contains(expect(CORDON_EVENT_LOG).log.text, "Call 1, to t.echo, was cut off");
    assert_ptr_equal(expect(CORDON_EVENT_CANCEL).call, hanging);
    expect(CORDON_EVENT_END);
    assert_completed(run, "2");
    assert_int_equal(call_at(run, 0)->status, CORDON_CALL_CANCELLED);
}

static void a_loser_whose_outcome_is_unknown_pauses_the_run(void **state)
{
    cordon_run *run;
    cordon_call_lost(start_race(&run), "It crashed.");
    expect(CORDON_EVENT_END);
    const char *token = assert_paused(run, 1);
    assert_int_equal(interruption_at(run, 0)->interruption_kind,
                     CORDON_INTERRUPTION_UNKNOWN_OUTCOME);
    assert_completed(execute(OPTIONS(.continuation = token, FUNCTIONS(tools), SECRET,
                                     DECIDE(NULL, CORDON_RESOLVE, "1"))),
                     "2");
    assert_effects("t.echo[2] ");
}

static void a_call_that_was_cut_off_is_not_repeated_unasked(void **state)
{
    cordon_run *run = start(OPTIONS(.source = "const loser = t.echo(1);"
                                              "await Promise.race([loser, t.echo(2)]);"
                                              "alone(3).then(() => loser); return 0",
                                    FUNCTIONS(tools), SECRET));
    cordon_call *loser = expect_call("[1]");
    echo(expect_call("[2]"), NULL);
    cordon_call_interrupt(expect_call("[3]"), NULL, 0);
    assert_ptr_equal(expect(CORDON_EVENT_CANCEL).call, loser);
    expect(CORDON_EVENT_END);

    const char *token = assert_paused(run, 1);
    run = execute(OPTIONS(.continuation = token, FUNCTIONS(tools), SECRET, APPROVE_ALL));
    assert_paused(run, 1);
    assert_string_equal(interruption_at(run, 0)->arguments, "[1]");
    assert_int_equal(interruption_at(run, 0)->interruption_kind,
                     CORDON_INTERRUPTION_UNKNOWN_OUTCOME);
    assert_effects("t.echo[2] alone[3] ");
}

static void an_unhandled_rejection_waits_for_running_calls(void **state)
{
    cordon_run *run = start(OPTIONS(.source = "t.echo(1).then(() => null.x);"
                                              "await t.echo(2); await t.echo(3)",
                                    FUNCTIONS(tools)));
    cordon_call *first = expect_call("[1]"), *second = expect_call("[2]");
    echo(first, NULL);
    assert_true(stays_quiet());
    echo(second, NULL);
    expect(CORDON_EVENT_END);
    assert_failed(run, "RUN_USER_SOURCE_ERROR", "null");
    assert_int_equal(call_at(run, 1)->status, CORDON_CALL_FULFILLED);
    assert_int_equal(cordon_run_result(run)->call_count, 2);
}

static void a_synchronous_call_holds_back_other_answers(void **state)
{
    cordon_run *run =
        start(OPTIONS(.source = "const seen = [], a = t.echo(1).then(v => seen.push(v));"
                                "seen.push(t.now(2)); await a; return seen",
                      FUNCTIONS(tools), .limits.max_in_flight_bridge_requests = 1));
    cordon_call *early = expect_call("[1]"), *blocking = expect_call("[2]");
    echo(early, NULL);
    assert_true(stays_quiet());
    echo(blocking, NULL);
    expect(CORDON_EVENT_END);
    assert_completed(run, "[2,1]");
}

static void a_synchronous_call_cannot_interrupt(void **state)
{
    cordon_run *run = start(OPTIONS(.source = "t.now()", FUNCTIONS(tools), SECRET));
    assert_int_equal(cordon_call_interrupt(expect_call("[]"), NULL, 0), -EINVAL);
    expect(CORDON_EVENT_END);
    assert_failed(run, "RUN_PROTOCOL_ERROR", "cannot interrupt");
}

static void an_error_is_redacted_unless_public(void **state)
{
    cordon_run *run = start(
        OPTIONS(.source =
                    "const told = e => JSON.stringify([e.code, e.message, e.stack, e.cause]);\n"
                    "console.log(await t.echo(1).catch(told), await t.echo(2).catch(told));\n"
                    "await t.echo(3)",
                FUNCTIONS(tools)));
    cordon_call_fail(expect_call("[1]"), &(struct cordon_failure){ .cause = "password=hunter2" });
    cordon_call_fail(expect_call("[2]"), &(struct cordon_failure){ .cause = "row 7, hunter2",
                                                                   .public_message = "no stock",
                                                                   .public_code = "SOLD_OUT" });
    const char *told = expect(CORDON_EVENT_LOG).log.text;
    assert_contains(told, "[\"RUN_HOST_FUNCTION_ERROR\",\"Host function failed.\"");
    assert_contains(told, "[\"SOLD_OUT\",\"no stock\"");
    assert_null(strstr(told, "hunter2"));

    cordon_call_fail(expect_call("[3]"), &(struct cordon_failure){ .cause = "disk on fire" });
    expect(CORDON_EVENT_END);
    assert_failed(run, "RUN_HOST_FUNCTION_ERROR", "Host function failed.");
    assert_string_equal(cordon_run_result(run)->error_cause, "disk on fire");
    assert_contains(cordon_run_result(run)->error_stack, "(run.js:3:");
    assert_string_equal(call_at(run, 0)->error_cause, "password=hunter2");
}

static void a_bad_answer_is_an_unknown_outcome(void **state)
{
    cordon_run *run =
        start(OPTIONS(.source = "await Promise.all([1, 2, 3, 4].map(() => t.echo().catch(String)))",
                      FUNCTIONS(tools), .limits.max_host_function_output_bytes = 32));
    static const char fits[] = "\"thirty-two bytes with quotes..\"";
    assert_int_equal(cordon_call_return(expect_call("[]"), fits, 32), 0);
    assert_int_equal(cordon_call_return_string(expect_call("[]"), fits + 1, 31), -EMSGSIZE);
    assert_int_equal(cordon_call_return(expect_call("[]"), "{oops", 5), -EBADMSG);
    assert_int_equal(cordon_call_return_string(expect_call("[]"), "\xff", 1), -EBADMSG);
    expect(CORDON_EVENT_END);
    assert_paused(run, 3);
    static const char *const causes[] = { "size limit", "not valid JSON", "not UTF-8" };
    for (size_t i = 0; i < ARRAY_LEN(causes); i++) {
        assert_int_equal(interruption_at(run, i)->interruption_kind,
                         CORDON_INTERRUPTION_UNKNOWN_OUTCOME);
        assert_contains(interruption_at(run, i)->payload, causes[i]);
    }
}

static void cancelling_wakes_the_descriptor(void **state)
{
    cordon_run *run = start(OPTIONS(.source = "await t.echo()", FUNCTIONS(tools)));
    cordon_call *call = expect_call("[]");
    assert_true(stays_quiet());
    cordon_run_cancel(run);
    assert_int_equal(
        poll(&(struct pollfd){ .fd = cordon_runtime_fd(runtime), .events = POLLIN }, 1, 0), 1);
    assert_ptr_equal(expect(CORDON_EVENT_CANCEL).call, call);
    expect(CORDON_EVENT_END);
    assert_failed(run, "RUN_ABORTED", "aborted");
    assert_true(stays_quiet());
}

static void dawdle(cordon_call *call, void *data)
{
    usleep(300 * 1000);
    echo(call, data);
}

static void forget(cordon_call *call, void *data)
{
}

static void the_blocking_call_keeps_time_and_order(void **state)
{
    static const struct cordon_function slow[] = { { .name = "slow", .handler = dawdle },
                                                   { .name = "mute", .handler = forget } };
    assert_completed(execute(OPTIONS(.source = "return await Promise.race([slow(1), "
                                               "new Promise(r => setTimeout(r, 5, 'timer'))])",
                                     FUNCTIONS(slow))),
                     "\"timer\"");
    assert_paused(execute(OPTIONS(.source = "await mute()", FUNCTIONS(slow))), 1);

    buf_truncate(&effects, 0);
    assert_failed(execute(OPTIONS(.source = "await Promise.all([slow(1), slow(2)])",
                                  FUNCTIONS(slow), .limits.timeout_ms = 250)),
                  "RUN_TIMEOUT", "250ms");
    assert_null(strstr(buf_span(&effects).data, "slow[2]"));
}

static void keys_differ_between_calls_and_runs(void **state)
{
    const char *keys[4];
    for (size_t i = 0; i < 4; i += 2) {
        cordon_run *run =
            execute(OPTIONS(.source = "await t.echo(1); await t.echo(1)", FUNCTIONS(tools)));
        keys[i] = call_at(run, 0)->idempotency_key;
        keys[i + 1] = call_at(run, 1)->idempotency_key;
    }
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(strlen(keys[i]), 32);
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(keys[i], keys[j]);
    }
}

static void wrong_options_are_refused(void **state)
{
    static const char *const names[] = { "",     "a..",    "a.b.c",       "1a",     "a-b",
                                         "Math", "JSON.x", "t.__proto__", "t.then", "t" };
    struct cordon_error error;
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        struct cordon_function pair[] = { { .name = "t.echo" }, { .name = names[i] } };
        assert_int_equal(cordon_functions_check(pair, 1, &error), 0);
        assert_int_equal(cordon_functions_check(pair, 2, &error), -EINVAL);
    }

    const struct cordon_run_options wrong[] = {
        { .source = NULL },
        { .source = "", .input = "{" },
        { .source = "", .limits.max_value_depth = 2001 },
        { .source = "", .limits.timeout_ms = 1U << 31 },
        { .source = "", .reserved[3] = 1 },
        { .source = "", .secrets = &(struct cordon_secret){ "short", 5 }, .secret_count = 1 },
        { .source = "", APPROVE_ALL },
        { .continuation = "x", DECIDE(.interruption_id = "1") },
    };
    cordon_run *run = NULL;
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++)
        assert_int_equal(cordon_run_start(runtime, &wrong[i], &run, &error), -EINVAL);
    assert_null(run);
}

static void a_public_error_keeps_its_name(void **state)
{
    cordon_run *run = start(
        OPTIONS(.source = "const names = []; for (const n of [1, 2]) await t.echo(n).catch(e => "
                          "names.push(e.name)); await t.echo(names)",
                FUNCTIONS(tools)));
    const struct cordon_failure named = { .public_message = "gone", .public_name = "NotFound" };
    cordon_call_fail(expect_call("[1]"), &named);
    cordon_call_fail(expect_call("[2]"), NULL);
    cordon_call *last = expect_call("[[\"NotFound\",\"Error\"]]");
    cordon_call_fail(last, &named);
    expect(CORDON_EVENT_END);
    assert_string_equal(cordon_run_result(run)->error_name, "NotFound");
    assert_ptr_equal(cordon_run_result(run)->error_call, last);
}

static void a_group_may_be_empty(void **state)
{
    const struct cordon_function groups[] = { { .name = "t." },
                                              { .name = "u." },
                                              { .name = "u.echo", .handler = echo } };
    assert_completed(
        execute(OPTIONS(.source = "return [Object.keys(t), await u.echo(1)]", FUNCTIONS(groups))),
        "[[],1]");
    assert_failed(execute(OPTIONS(.source = "await t['']()", FUNCTIONS(groups))),
                  "RUN_HOST_FUNCTION_ERROR", "Unknown host function: t.. There are: u.echo");
}

static void yielding_leaves_the_rest_to_the_descriptor(void **state)
{
    start(OPTIONS(.source = "await Promise.all([t.echo(1), t.echo(2)])", FUNCTIONS(tools)));
    expect_call("[1]");
    cordon_runtime_yield(runtime);
    assert_int_equal(poll(&(struct pollfd){ cordon_runtime_fd(runtime), POLLIN }, 1, 0), 1);
    expect_call("[2]");
}

static int only_one(const char *arguments, size_t len, void *data, struct cordon_error *why)
{
    snprintf(why->message, sizeof(why->message), "%s", (const char *)data);
    return span_is((struct span){ arguments, len }, "[1]") ? 0 : -EINVAL;
}

static void a_check_comes_before_the_approval(void **state)
{
    const struct cordon_function checked[] = { { "pay", CORDON_APPROVAL, echo, "not that",
                                                 only_one } };
    cordon_run *run =
        execute(OPTIONS(.source = "const e = await pay(2).catch(String); return [e, await pay(1)]",
                        FUNCTIONS(checked), SECRET));
    const char *token = assert_paused(run, 1);
    assert_string_equal(interruption_at(run, 0)->arguments, "[1]");
    assert_completed(
        execute(OPTIONS(.continuation = token, FUNCTIONS(checked), SECRET, APPROVE_ALL)),
        "[\"TypeError: not that\",1]");
    assert_effects("pay[1] ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(calls_run_together_and_the_rest_queue),
        api_test(a_call_goes_out_when_first_awaited),
        api_test(the_losers_of_a_race_are_cancelled),
        api_test(a_loser_with_an_effect_gets_a_moment_to_finish),
        api_test(a_loser_whose_outcome_is_unknown_pauses_the_run),
        api_test(a_call_that_was_cut_off_is_not_repeated_unasked),
        api_test(an_unhandled_rejection_waits_for_running_calls),
        api_test(a_synchronous_call_holds_back_other_answers),
        api_test(a_synchronous_call_cannot_interrupt),
        api_test(an_error_is_redacted_unless_public),
        api_test(a_bad_answer_is_an_unknown_outcome),
        api_test(cancelling_wakes_the_descriptor),
        api_test(the_blocking_call_keeps_time_and_order),
        api_test(keys_differ_between_calls_and_runs),
        api_test(a_public_error_keeps_its_name),
        api_test(a_check_comes_before_the_approval),
        api_test(a_group_may_be_empty),
        api_test(yielding_leaves_the_rest_to_the_descriptor),
        api_test(wrong_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
