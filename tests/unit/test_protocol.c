/* The host against a worker that says whatever it likes. */
#include "support/check.h"
#include "support/fake_worker.h"

#define auto_run auto_with(destroy)

static void destroy(cordon_run **run)
{
    run_destroy(*run);
}

static cordon_run *greeted(const char *continuation)
{
    cordon_run *run = fake_run(continuation);
    fake_message(run, MSG_HELLO, "bw", JAIL_READY, 0);
    return run;
}

static void call(cordon_run *run, unsigned kind, const char *name, const char *arguments)
{
    fake_message(run, MSG_CALL, "bff", kind, name, arguments);
}

static void idle(cordon_run *run)
{
    fake_message(run, MSG_IDLE, "qq", WIRE_NO_TIMER, WIRE_NO_TIMER);
}

static cordon_call *take_call(cordon_run *run)
{
    struct cordon_event event;
    while (run_take_event(run, &event))
        if (event.type == CORDON_EVENT_CALL)
            return event.call;
    return NULL;
}

static void assert_refused(cordon_run *run, const char *message_part)
{
    assert_null(take_call(run));
    assert_non_null(cordon_run_result(run));
    assert_contains(cordon_run_result(run)->error_message, message_part);
    assert_string_equal(cordon_run_result(run)->error_code, "RUN_PROTOCOL_ERROR");
}

static void a_well_behaved_worker_completes(void **state)
{
    auto_run cordon_run *run = greeted(NULL);
    call(run, CALL_ASYNC, "t.plain", "[[[[[1]]]]]");
    assert_null(take_call(run));
    idle(run);
    assert_int_equal(cordon_call_return(take_call(run), "2", 1), 0);
    fake_message(run, MSG_RETURN, "f", "[[[[3]]]]");
    assert_string_equal(cordon_run_result(run)->value, "[[[[3]]]]");
}

static void a_malformed_call_reaches_no_host(void **state)
{
    static const struct {
        unsigned kind;
        const char *name, *arguments;
    } calls[] = {
        { CALL_ASYNC, "t.plain", "[{\"cents\":1,\"cents\":9999}]" },
        { CALL_ASYNC, "t.plain", "[1] [2]" },
        { CALL_ASYNC, "t.plain", "{}" },
        { CALL_ASYNC, "t.plain", "[[[[[[1]]]]]]" },
        { CALL_ASYNC, "t.plain",
          "[\"longer than the hundred bytes that the limit on arguments allows a call of this run "
          "to have in all\"]" },
        { CALL_ASYNC, "", "[]" },
        { CALL_ASYNC, "t.\xff", "[]" },
        { CALL_ASYNC, "t.sync", "[]" },
        { CALL_SYNC, "t.ask", "[]" },
        { CALL_LOAD, "t.ask", "[\"a\"]" },
        { CALL_LOAD, "import", "[1]" },
        { CALL_LOAD, "import", "[\"a\",\"b\"]" },
        { CALL_RESOLVE, "import", "[\"a\",\"b\"]" },
        { CALL_KIND_COUNT, "t.plain", "[]" },
    };
    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
        auto_run cordon_run *run = greeted(NULL);
        call(run, calls[i].kind, calls[i].name, calls[i].arguments);
        idle(run);
        assert_refused(run, "The worker");
    }
}

static void messages_count_only_in_turn(void **state)
{
    auto_run cordon_run *ungreeted = fake_run(NULL);
    fake_message(ungreeted, MSG_RETURN, "f", "1");
    assert_refused(ungreeted, "breaks the protocol");

    auto_run cordon_run *greeted_twice = greeted(NULL);
    fake_message(greeted_twice, MSG_HELLO, "bw", JAIL_SECCOMP, 1);
    assert_refused(greeted_twice, "breaks the protocol");

    auto_run cordon_run *waiting = greeted(NULL);
    call(waiting, CALL_ASYNC, "t.plain", "[]");
    idle(waiting);
    call(waiting, CALL_ASYNC, "t.plain", "[]");
    assert_refused(waiting, "breaks the protocol");

    auto_run cordon_run *as_host = greeted(NULL);
    fake_message(as_host, MSG_TIMER, "");
    assert_refused(as_host, "breaks the protocol");
}

static void only_a_call_that_was_made_can_be_given_up(void **state)
{
    for (unsigned index = 0; index <= 2; index++) {
        auto_run cordon_run *run = greeted(NULL);
        call(run, CALL_ASYNC, "t.plain", "[]");
        fake_message(run, MSG_GIVE_UP, "wb", index, true);
        if (index != 1) {
            assert_refused(run, "breaks the protocol");
            continue;
        }
        fake_message(run, MSG_ENDING, "b", ENDING_RETURN);
        assert_null(take_call(run));
        fake_message(run, MSG_RETURN, "f", "1");
        assert_string_equal(cordon_run_result(run)->value, "1");
    }
}

static void a_call_that_is_wanted_again_still_needs_its_approval(void **state)
{
    auto_run cordon_run *run = greeted(NULL);
    call(run, CALL_ASYNC, "t.ask", "[]");
    call(run, CALL_ASYNC, "t.plain", "[]");
    idle(run);
    cordon_call_return(take_call(run), "1", 1);
    fake_message(run, MSG_GIVE_UP, "wb", 1, true);
    fake_message(run, MSG_IDLE, "qq", (uint64_t)0, (uint64_t)0);
    fake_message(run, MSG_GIVE_UP, "wb", 1, false);
    idle(run);
    assert_null(take_call(run));
    assert_int_equal(cordon_run_result(run)->interruption_count, 1);
}

static void a_worker_can_abandon_only_its_own_calls(void **state)
{
    for (unsigned index = 0; index <= 2; index++) {
        auto_run cordon_run *run = greeted(NULL);
        call(run, CALL_ASYNC, "t.plain", "[]");
        fake_message(run, MSG_WAITING, "wb", index, WAITING_TIMED_OUT);
        if (index != 1) {
            assert_refused(run, "breaks the protocol");
            continue;
        }
        idle(run);
        assert_non_null(take_call(run));
    }
}

static void a_worker_cannot_return_past_an_unknown_outcome(void **state)
{
    auto_run cordon_run *run = greeted(NULL);
    call(run, CALL_ASYNC, "t.plain", "[1]");
    call(run, CALL_ASYNC, "t.plain", "[2]");
    idle(run);
    cordon_call *lost = take_call(run), *answered = take_call(run);
    cordon_call_return(answered, "1", 1);
    assert_null(take_call(run));
    cordon_call_lost(lost, "It crashed.");
    fake_message(run, MSG_RETURN, "f", "1");
    assert_refused(run, "breaks the protocol");
}

static void a_long_message_is_refused_at_its_header(void **state)
{
    for (int type = MSG_HELLO; type < MSG_TYPE_COUNT; type++) {
        auto_run cordon_run *run = greeted(NULL);
        fake_bytes(run, (struct span){ (char[]){ 0, 0, 1, 0, (char)type }, FRAME_HEADER_BYTES });
        assert_refused(run, "breaks the protocol");
    }
}

static void the_host_caps_the_console(void **state)
{
    auto_run cordon_run *run = greeted(NULL);
    for (int i = 0; i < 1000; i++)
        fake_message(run, MSG_LOG, "bf", LOG_LOG, "");
    assert_refused(run, "breaks the protocol");
    assert_int_equal(cordon_run_result(run)->log_count, 50);
}

static void a_worker_cannot_borrow_a_code(void **state)
{
    for (unsigned index = 0; index <= 2; index++) {
        auto_run cordon_run *run = greeted(NULL);
        call(run, CALL_SYNC, "t.sync", "[]");
        cordon_call_return(take_call(run), "1", 1);
        fake_message(run, MSG_THROW, "bwffff", THROW_CALL, index, "E", "denied", "", "");
        assert_refused(run, "breaks the protocol");
    }
    auto_run cordon_run *run = greeted(NULL);
    call(run, CALL_SYNC, "t.sync", "[]");
    cordon_call_fail(take_call(run), &(struct cordon_failure){ .public_message = "no stock" });
    fake_message(run, MSG_THROW, "bwffff", THROW_CALL, 1, "E", "the worker's words", "", "[1]");
    assert_string_equal(cordon_run_result(run)->error_code, "RUN_HOST_FUNCTION_ERROR");
    assert_string_equal(cordon_run_result(run)->error_message, "no stock");
    assert_null(cordon_run_result(run)->error_details);

    auto_run cordon_run *other = greeted(NULL);
    fake_message(other, MSG_THROW, "bwffff", THROW_SCRIPT, 0, "E", "m", "", "{\"a\":1,\"a\":2}");
    assert_refused(other, "breaks the protocol");
}

static cordon_run *resumed_after_first_call(void)
{
    auto_run cordon_run *first = greeted(NULL);
    call(first, CALL_SYNC, "t.sync", "[]");
    cordon_call_return(take_call(first), "1", 1);
    call(first, CALL_ASYNC, "t.ask", "[10]");
    idle(first);

    cordon_run *run = greeted(cordon_run_result(first)->continuation);
    call(run, CALL_SYNC, "t.sync", "[]");
    assert_null(take_call(run));
    return run;
}

static void an_approval_covers_only_the_recorded_call(void **state)
{
    auto_run cordon_run *same = resumed_after_first_call();
    call(same, CALL_ASYNC, "t.ask", "[10]");
    idle(same);
    assert_string_equal(cordon_call_info(take_call(same))->arguments, "[10]");

    auto_run cordon_run *other_amount = resumed_after_first_call();
    call(other_amount, CALL_ASYNC, "t.ask", "[9999]");
    idle(other_amount);
    assert_refused(other_amount, "other arguments");

    auto_run cordon_run *extra = resumed_after_first_call();
    call(extra, CALL_ASYNC, "t.ask", "[10]");
    call(extra, CALL_ASYNC, "t.plain", "[]");
    idle(extra);
    assert_refused(extra, "had not made before");

    auto_run cordon_run *missing = resumed_after_first_call();
    idle(missing);
    assert_refused(missing, "left out a call");

    auto_run cordon_run *early = resumed_after_first_call();
    fake_message(early, MSG_RETURN, "f", "1");
    assert_refused(early, "returned early");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_well_behaved_worker_completes),
        cmocka_unit_test(a_malformed_call_reaches_no_host),
        cmocka_unit_test(messages_count_only_in_turn),
        cmocka_unit_test(only_a_call_that_was_made_can_be_given_up),
        cmocka_unit_test(a_call_that_is_wanted_again_still_needs_its_approval),
        cmocka_unit_test(a_worker_can_abandon_only_its_own_calls),
        cmocka_unit_test(a_worker_cannot_return_past_an_unknown_outcome),
        cmocka_unit_test(a_long_message_is_refused_at_its_header),
        cmocka_unit_test(the_host_caps_the_console),
        cmocka_unit_test(a_worker_cannot_borrow_a_code),
        cmocka_unit_test(an_approval_covers_only_the_recorded_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
