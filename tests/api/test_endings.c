/* Which endings of a call the script may see, and what happens after the others. */
#include "support/harness.h"

#include <fcntl.h>

static const struct cordon_function tools[] = {
    { .name = "pay", .handler = echo },
    { .name = "put", .flags = CORDON_IDEMPOTENT, .handler = echo },
    { .name = "ask", .flags = CORDON_APPROVAL, .handler = echo },
};

#define TOOLS FUNCTIONS(tools)
#define RETRYING(call) "for (const _ of 'abc') try { return await " call " } catch {} return 'no'"

static const struct cordon_failure never_started = { .never_started = true };

static cordon_call *next_call(void)
{
    return expect(CORDON_EVENT_CALL).call;
}

static const char *expect_unknown_outcome(void)
{
    cordon_run *run = expect(CORDON_EVENT_END).run;
    const char *token = assert_paused(run, 1);
    assert_int_equal(interruption_at(run, 0)->interruption_kind,
                     CORDON_INTERRUPTION_UNKNOWN_OUTCOME);
    return token;
}

static void a_failure_can_be_caught(void **state)
{
    cordon_run *run = start(OPTIONS(.source = RETRYING("pay(1)"), TOOLS));
    cordon_call_fail(next_call(), NULL);
    cordon_call_fail(next_call(), &never_started);
    echo(next_call(), NULL);
    expect(CORDON_EVENT_END);
    assert_completed(run, "1");
}

static void a_lost_call_pauses_until_a_person_decides(void **state)
{
    start(OPTIONS(.source = RETRYING("pay(1)"), TOOLS));
    cordon_call_lost(next_call(), "no reply");
    const char *token = expect_unknown_outcome();
    assert_paused(execute(OPTIONS(.continuation = token, TOOLS)), 1);
    assert_effects("");
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL)), "1");
    assert_effects("pay[1] ");
}

static void a_denial_does_not_set_off_a_retry_loop(void **state)
{
    start(OPTIONS(.source = RETRYING("pay(1)"), TOOLS));
    cordon_call_lost(next_call(), "no reply");
    const char *token = expect_unknown_outcome();
    for (int tries = 0; tries < 2; tries++) {
        cordon_run *run = execute(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_DENY)));
        token = assert_paused(run, 1);
        assert_int_equal(interruption_at(run, 0)->interruption_kind, CORDON_INTERRUPTION_APPROVAL);
    }
    assert_effects("");
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL)), "1");
}

static void an_idempotent_call_is_tried_again_with_its_key(void **state)
{
    cordon_run *run = start(OPTIONS(.source = RETRYING("put(1)"), TOOLS));
    cordon_call *first = next_call();
    cordon_call_lost(first, "no reply");
    assert_ptr_equal(next_call(), first);
    echo(first, NULL);
    expect(CORDON_EVENT_END);
    assert_completed(run, "1");
    assert_int_equal(cordon_run_result(run)->call_count, 1);
}

static void its_tries_are_few_and_then_a_person_is_asked(void **state)
{
    start(OPTIONS(.source = RETRYING("put(1)"), TOOLS));
    cordon_call_lost(next_call(), "no reply");
    /* The first try may still have had its effect, so neither of these is a failure. */
    cordon_call_fail(next_call(), &never_started);
    cordon_call_fail(next_call(), &never_started);
    expect_unknown_outcome();
}

static void a_second_try_that_fails_leaves_the_first_in_doubt(void **state)
{
    cordon_run *run = start(OPTIONS(.source = "await put(1)", TOOLS));
    cordon_call_lost(next_call(), "no reply");
    cordon_call_fail(next_call(), &(struct cordon_failure){ .public_message = "declined" });
    expect(CORDON_EVENT_END);
    assert_paused(run, 1);
    assert_contains(interruption_at(run, 0)->payload, "declined");
}

static void another_call_that_hangs_does_not_lose_the_question(void **state)
{
    cordon_run *run = start(
        OPTIONS(.source = "await Promise.all([pay(1), put(2)])", TOOLS, .limits.timeout_ms = 2000));
    cordon_call *lost = next_call(), *hanging = next_call();
    cordon_call_lost(lost, "no reply");
    assert_ptr_equal(expect(CORDON_EVENT_CANCEL).call, hanging);
    expect(CORDON_EVENT_END);
    const char *token = assert_paused(run, 1);
    execute(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_RESOLVE, "1")));
    assert_effects("put[2] ");
}

static void a_timeout_in_the_script_does_not_catch_a_lost_call(void **state)
{
    static const char source[] =
        "const late = () => new Promise((_, reject) => setTimeout(reject, 1000));"
        "async function paying() {"
        "  for (;;) try { return await Promise.race([pay(1), late()]) } catch {}"
        "}"
        "return await Promise.all([paying(), put(2)])";
    start(OPTIONS(.source = source, TOOLS));
    cordon_call *calls[] = { next_call(), next_call() };
    size_t lost = strcmp(cordon_call_info(calls[0])->name, "pay") == 0 ? 0 : 1;
    cordon_call_lost(calls[lost], "no reply");
    for (int tenths = 0; tenths < 12; tenths++)
        assert_true(stays_quiet());
    echo(calls[1 - lost], NULL);

    const char *token = expect_unknown_outcome();
    assert_completed(
        execute(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_RESOLVE, "7"))), "[7,2]");
    assert_effects("put[2] ");
}

static void a_hold_keeps_a_resume_waiting(void **state)
{
    const char *token = assert_paused(execute(OPTIONS(.source = "await ask(1)", TOOLS)), 1);
    cordon_run *crashing = start(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    auto_close int tool = fcntl(cordon_call_hold(next_call(), NULL), F_DUPFD_CLOEXEC, 0);
    cordon_run_free(crashing);

    assert_failed(execute(OPTIONS(.continuation = token, TOOLS, .limits.timeout_ms = 30)),
                  "RUN_IN_PROGRESS", "has not ended yet");
    start(OPTIONS(.continuation = token, TOOLS));
    close_fd(&tool);
    expect_unknown_outcome();
}

static void an_answer_ends_its_hold(void **state)
{
    cordon_run *run =
        start(OPTIONS(.source = "await pay(1); return await ask(2)", TOOLS, .store = store));
    cordon_call *call = next_call();
    auto_close int daemon = fcntl(cordon_call_hold(call, NULL), F_DUPFD_CLOEXEC, 0);
    assert_true(daemon >= 0);
    echo(call, NULL);
    expect(CORDON_EVENT_END);
    const char *token = assert_paused(run, 1);
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, .store = store, APPROVE_ALL)),
                     "2");

    start(OPTIONS(.source = "await pay(1)", TOOLS));
    assert_int_equal(cordon_call_hold(next_call(), NULL), -ENOENT);
}

static void a_suspended_run_records_its_answers_and_goes_on_later(void **state)
{
    const char *source = "return [await ask(1), await pay(2)]";
    const char *token = assert_paused(execute(OPTIONS(.source = source, TOOLS)), 1);
    cordon_run *run = start(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    cordon_call *call = next_call();
    cordon_run_suspend(run);
    assert_true(stays_quiet());
    echo(call, NULL);
    expect(CORDON_EVENT_END);
    assert_failed(run, "RUN_ABORTED", "aborted");
    assert_effects("ask[1] ");

    assert_completed(execute(OPTIONS(.continuation = token, TOOLS)), "[1,2]");
    assert_effects("ask[1] pay[2] ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(a_failure_can_be_caught),
        api_test(a_lost_call_pauses_until_a_person_decides),
        api_test(a_denial_does_not_set_off_a_retry_loop),
        api_test(an_idempotent_call_is_tried_again_with_its_key),
        api_test(its_tries_are_few_and_then_a_person_is_asked),
        api_test(a_second_try_that_fails_leaves_the_first_in_doubt),
        api_test(another_call_that_hangs_does_not_lose_the_question),
        api_test(a_timeout_in_the_script_does_not_catch_a_lost_call),
        api_test(a_hold_keeps_a_resume_waiting),
        api_test(an_answer_ends_its_hold),
        api_test(a_suspended_run_records_its_answers_and_goes_on_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
