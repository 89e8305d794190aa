/* Runs that were given no store: their pauses, and the spending of self-contained tokens. */
#include "support/harness.h"

#include <stdio.h>

static const struct cordon_function tools[] = {
    { .name = "look", .handler = echo },
    { .name = "pay", .flags = CORDON_APPROVAL, .handler = echo },
};

#define TOOLS FUNCTIONS(tools)

static const char two_payments[] = "return await Promise.all([pay(1), pay(2)])";

static bool has_home(void)
{
    return access(home_path, F_OK) == 0;
}

static void a_run_is_stored_from_its_first_pause(void **state)
{
    assert_completed(execute(OPTIONS(.source = "return await look(0)", TOOLS)), "0");
    assert_false(has_home());

    char token[64];
    cordon_run *run = execute(OPTIONS(.source = "return await pay(await look(1))", TOOLS));
    snprintf(token, sizeof(token), "%s", assert_paused(run, 1));
    use_runtime(NULL);
    start(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    expect(CORDON_EVENT_CALL);

    use_runtime(NULL);
    run = execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    assert_paused(run, 1);
    assert_int_equal(interruption_at(run, 0)->interruption_kind,
                     CORDON_INTERRUPTION_UNKNOWN_OUTCOME);
    assert_effects("look[0] look[1] ");
}

static void a_second_use_of_a_token_gets_the_first_outcome(void **state)
{
    const char *token = assert_paused(execute(OPTIONS(.source = two_payments, TOOLS, SECRET)), 2);
    assert_false(has_home());
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, SECRET, APPROVE_ALL)), "[1,2]");

    cordon_run *again =
        execute(OPTIONS(.continuation = token, TOOLS, SECRET, DECIDE(NULL, CORDON_DENY)));
    assert_completed(again, "[1,2]");
    assert_true(cordon_run_result(again)->repeated);
    assert_int_equal(cordon_run_result(again)->already_resolved_count, 2);
    assert_effects("pay[1] pay[2] ");
}

static void all_tokens_of_a_run_share_its_record(void **state)
{
    cordon_run *paused = execute(OPTIONS(.source = two_payments, TOOLS, SECRET));
    const char *first = assert_paused(paused, 2);
    const char *id = interruption_at(paused, 0)->interruption_id;
    const struct cordon_run_options *one =
        OPTIONS(.continuation = first, TOOLS, SECRET, DECIDE(id, CORDON_APPROVE));
    const char *second = assert_paused(execute(one), 1);
    const char *second_again = assert_paused(execute(one), 1);
    assert_contains(second_again, "cdt1_");

    const char *const tokens[] = { second_again, second, first };
    for (size_t i = 0; i < ARRAY_LEN(tokens); i++)
        assert_completed(execute(OPTIONS(.continuation = tokens[i], TOOLS, SECRET, APPROVE_ALL)),
                         "[1,2]");
    assert_effects("pay[1] pay[2] ");
}

/* The test's own store stands in for another machine's. */
static const char *step(const char *token, cordon_store *machine)
{
    return assert_paused(
        execute(OPTIONS(.continuation = token, TOOLS, SECRET, .store = machine, APPROVE_ALL)), 1);
}

static void a_run_can_move_between_machines_but_not_split(void **state)
{
    const char *source = "for (let n = 1; ; n++) await pay(n)";
    const char *first = assert_paused(execute(OPTIONS(.source = source, TOOLS, SECRET)), 1);
    const char *third = step(step(first, NULL), store);
    const char *fourth = step(third, NULL);
    step(third, NULL);
    assert_effects("pay[1] pay[2] pay[3] ");

    step(third, store);
    assert_failed(
        execute(OPTIONS(.continuation = fourth, TOOLS, SECRET, .store = store, APPROVE_ALL)),
        "RUN_PROTOCOL_ERROR", "went another way");
    assert_effects("pay[1] pay[2] pay[3] pay[3] ");
}

static void a_token_stays_spent_for_as_long_as_it_lasts(void **state)
{
    const char *token = assert_paused(execute(OPTIONS(.source = two_payments, TOOLS, SECRET)), 2);
    const struct cordon_run_options *briefly =
        OPTIONS(.continuation = token, TOOLS, SECRET, .store = store, .max_age_ms = 1, APPROVE_ALL);
    assert_completed(execute(briefly), "[1,2]");
    assert_true(stays_quiet());
    assert_int_equal(cordon_store_prune(store, NULL), 0);
    assert_completed(execute(briefly), "[1,2]");
    assert_effects("pay[1] pay[2] ");
}

static void without_a_state_folder_it_refuses_and_names_the_ways_out(void **state)
{
    setenv("CORDON_HOME", "/dev/null/home", 1);
    assert_completed(execute(OPTIONS(.source = "return await look(0)", TOOLS)), "0");
    assert_failed(execute(OPTIONS(.source = two_payments, TOOLS)), "RUN_ERROR", "Set CORDON_HOME");

    const char *token = assert_paused(execute(OPTIONS(.source = two_payments, TOOLS, SECRET)), 2);
    struct cordon_run_options resume = { .continuation = token, TOOLS, SECRET, APPROVE_ALL };
    assert_failed(execute(&resume), "RUN_ERROR", "reusable_tokens");
    assert_effects("look[0] ");

    resume.reusable_tokens = true;
    assert_completed(execute(&resume), "[1,2]");
    assert_completed(execute(&resume), "[1,2]");
    assert_effects("look[0] pay[1] pay[2] pay[1] pay[2] ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(a_run_is_stored_from_its_first_pause),
        api_test(a_second_use_of_a_token_gets_the_first_outcome),
        api_test(all_tokens_of_a_run_share_its_record),
        api_test(a_run_can_move_between_machines_but_not_split),
        api_test(a_token_stays_spent_for_as_long_as_it_lasts),
        api_test(without_a_state_folder_it_refuses_and_names_the_ways_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
