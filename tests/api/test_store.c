/* Stored runs. Freeing a run that is under way stands in for a crash. */
#include "support/harness.h"

#include <stdio.h>

static const struct cordon_function tools[] = {
    { .name = "pay", .flags = CORDON_APPROVAL, .handler = echo },
    { .name = "read", .flags = CORDON_IDEMPOTENT, .handler = echo },
    { .name = "send", .handler = echo },
    { .name = "write", .flags = CORDON_SYNC, .handler = echo },
};

#define TOOLS FUNCTIONS(tools), .store = store

static const char *paused_on(const char *source, size_t count)
{
    return assert_paused(execute(OPTIONS(.source = source, TOOLS)), count);
}

static void a_racing_resume_waits_and_is_told(void **state)
{
    const char *token = paused_on("return await pay(1)", 1);
    cordon_run *winner = start(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    cordon_call *call = expect(CORDON_EVENT_CALL).call;

    cordon_run *patient = start(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_DENY)));
    cordon_run *hasty =
        start(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL, .limits.timeout_ms = 30));
    assert_ptr_equal(expect(CORDON_EVENT_END).run, hasty);
    assert_failed(hasty, "RUN_IN_PROGRESS", "Another process");

    echo(call, NULL);
    assert_ptr_equal(expect(CORDON_EVENT_END).run, winner);
    assert_ptr_equal(expect(CORDON_EVENT_END).run, patient);
    assert_completed(patient, "1");
    assert_true(cordon_run_result(patient)->repeated && !cordon_run_result(winner)->repeated);
    assert_int_equal(cordon_run_result(patient)->already_resolved_count, 1);
    assert_effects("pay[1] ");
}

static void all_covers_only_what_came_with_the_token(void **state)
{
    cordon_run *first = execute(
        OPTIONS(.source = "await Promise.all([pay(1).then(() => pay(3)), pay(2)]); return 0",
                TOOLS));
    const char *old = assert_paused(first, 2);
    assert_paused(
        execute(OPTIONS(.continuation = old, TOOLS,
                        DECIDE(interruption_at(first, 0)->interruption_id, CORDON_APPROVE))),
        2);
    const char *latest = NULL;
    for (int repeat = 0; repeat < 3; repeat++) {
        latest = assert_paused(execute(OPTIONS(.continuation = old, TOOLS, APPROVE_ALL)), 1);
        assert_effects("pay[1] pay[2] ");
    }
    assert_completed(execute(OPTIONS(.continuation = latest, TOOLS, APPROVE_ALL)), "0");
    assert_effects("pay[1] pay[2] pay[3] ");
}

/* Returns the token and the key of the call that was cut off. */
static void crash_in_first_call(const struct cordon_run_options *options, char token[64],
                                char key[33])
{
    cordon_run *run = start(options);
    snprintf(key, 33, "%s", cordon_call_info(expect(CORDON_EVENT_CALL).call)->idempotency_key);
    snprintf(token, 64, "%s", cordon_run_handle(run));
    cordon_run_free(run);
}

static void an_idempotent_call_is_retried_with_its_key(void **state)
{
    char token[64], key[33];
    crash_in_first_call(OPTIONS(.source = "return await read(1)", TOOLS), token, key);
    cordon_run *run = execute(OPTIONS(.continuation = token, TOOLS));
    assert_completed(run, "1");
    assert_string_equal(call_at(run, 0)->idempotency_key, key);
}

static void any_other_call_asks_first(void **state)
{
    static const struct {
        const char *source;
        struct cordon_resolution decision;
        const char *value, *effects;
    } cases[] = {
        { "return await pay(1)", { .decision = CORDON_APPROVE }, "1", "pay[1] " },
        { "return await pay(1)", { .decision = CORDON_RESOLVE, .value = "42" }, "42", "" },
        { "return await pay(1).catch(() => 0)", { .decision = CORDON_DENY }, "0", "" },
        { "return write(1)", { .decision = CORDON_APPROVE }, "1", "write[1] " },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char token[64], key[33];
        buf_truncate(&effects, 0);
        if (strstr(cases[i].source, "pay"))
            crash_in_first_call(
                OPTIONS(.continuation = paused_on(cases[i].source, 1), TOOLS, APPROVE_ALL), token,
                key);
        else
            crash_in_first_call(OPTIONS(.source = cases[i].source, TOOLS), token, key);

        const char *asking = NULL;
        for (int repeat = 0; repeat < 2; repeat++) {
            cordon_run *run = execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
            asking = assert_paused(run, 1);
            assert_int_equal(interruption_at(run, 0)->interruption_kind,
                             CORDON_INTERRUPTION_UNKNOWN_OUTCOME);
            assert_string_equal(interruption_at(run, 0)->idempotency_key, key);
        }
        assert_effects("");
        assert_completed(execute(OPTIONS(.continuation = asking, TOOLS,
                                         .resolutions = &cases[i].decision, .resolution_count = 1)),
                         cases[i].value);
        assert_effects(cases[i].effects);
    }
}

static void a_resume_cannot_declare_a_started_call_idempotent(void **state)
{
    char token[64], key[33];
    struct cordon_function send[] = { { .name = "send", .handler = echo } };
    crash_in_first_call(OPTIONS(.source = "await send()", FUNCTIONS(send), .store = store), token,
                        key);
    send[0].flags = CORDON_IDEMPOTENT;
    assert_paused(execute(OPTIONS(.continuation = token, FUNCTIONS(send), .store = store)), 1);
}

static void an_interruption_counts_only_once_a_pause_has_shown_it(void **state)
{
    char token[64], id[64];
    cordon_run *run = start(OPTIONS(.source = "await Promise.all([send(1), read(2)])", TOOLS));
    cordon_call *lost = expect(CORDON_EVENT_CALL).call;
    expect(CORDON_EVENT_CALL);
    assert_int_equal(cordon_call_lost(lost, "no reply"), 0);
    snprintf(id, sizeof(id), "%s", cordon_call_info(lost)->interruption_id);
    snprintf(token, sizeof(token), "%s", cordon_run_handle(run));
    cordon_run_free(run);

    const struct cordon_run_options *by_id =
        OPTIONS(.continuation = token, TOOLS, DECIDE(id, CORDON_APPROVE));
    assert_failed(execute(by_id), "RUN_PROTOCOL_ERROR", "no interruption");
    assert_paused(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL)), 1);
    assert_completed(execute(by_id), "[1,2]");
    assert_effects("read[2] send[1] ");
}

static void a_failed_replay_spends_nothing(void **state)
{
    const char *token =
        paused_on("const big = new Uint8Array(8e6); return await pay(big.length)", 1);
    cordon_run *run = execute(OPTIONS(.continuation = token, TOOLS, DECIDE(NULL, CORDON_DENY),
                                      .limits.memory_limit_bytes = 1 << 20));
    assert_failed(run, "RUN_MEMORY_LIMIT", "memory");
    assert_string_equal(cordon_run_result(run)->continuation, token);
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL)), "8000000");
}

static void a_failure_is_final(void **state)
{
    const char *token = paused_on("await Promise.all([pay(1).then(() => null.x), pay(2)])", 2);
    for (int repeat = 0; repeat < 2; repeat++) {
        cordon_run *run = execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
        assert_failed(run, "RUN_USER_SOURCE_ERROR", "null");
        assert_null(cordon_run_result(run)->continuation);
        assert_int_equal(call_at(run, 1)->status, CORDON_CALL_CANCELLED);
    }
    assert_effects("pay[1] ");
}

static void a_lost_lock_still_gives_one_effect(void **state)
{
    const char *token = paused_on("return await pay(1)", 1);
    cordon_run *first = start(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    char lock_path[128];
    snprintf(lock_path, sizeof(lock_path), "%s-lock", store_path);
    assert_int_equal(unlink(lock_path), 0);

    /* In a runtime of its own, so that the first stands still meanwhile. */
    cordon_runtime *firsts = take_pointer(&runtime);
    use_runtime(NULL);
    assert_completed(execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL)), "1");
    cordon_runtime_free(runtime);
    runtime = firsts;
    expect(CORDON_EVENT_END);
    assert_failed(first, "RUN_ERROR", "could not be recorded");
    assert_false(call_at(first, 0)->started);
}

static void note_state(const struct cordon_stored_run *run, void *states)
{
    buf_printf(states, "%s ", run->state);
}

static void assert_states(const char *expected)
{
    auto_buf struct buf states = { 0 };
    assert_int_equal(cordon_store_list(store, note_state, &states, NULL), 0);
    assert_string_equal(states.data, expected);
}

static void only_expired_runs_are_pruned(void **state)
{
    char token[64], key[33];
    execute(OPTIONS(.source = "return 'leaves no trace'", TOOLS));
    execute(OPTIONS(.source = "await read()", TOOLS));
    crash_in_first_call(OPTIONS(.source = "await read()", TOOLS), token, key);
    const char *brief =
        assert_paused(execute(OPTIONS(.source = "await pay()", TOOLS, .max_age_ms = 1)), 1);
    start(OPTIONS(.source = "await read()", TOOLS, .max_age_ms = 1));
    expect(CORDON_EVENT_CALL);
    assert_states("completed stopped paused running ");

    usleep(5000);
    assert_failed(execute(OPTIONS(.continuation = brief, TOOLS, APPROVE_ALL)), "RUN_PROTOCOL_ERROR",
                  "expired");
    assert_int_equal(cordon_store_prune(store, NULL), 1);
    assert_states("completed stopped running ");
    assert_failed(execute(OPTIONS(.continuation = brief, TOOLS)), "RUN_PROTOCOL_ERROR",
                  "no longer in the store");
}

static void a_stored_failure_keeps_its_details(void **state)
{
    const char *token =
        paused_on("await pay(1); throw Object.assign(new Error('m'), {details: [7]})", 1);
    execute(OPTIONS(.continuation = token, TOOLS, APPROVE_ALL));
    const struct cordon_result *again =
        cordon_run_result(execute(OPTIONS(.continuation = token, TOOLS)));
    assert_true(again->repeated);
    assert_string_equal(again->error_details, "[7]");
}

static void the_calls_that_wait_have_a_size_limit(void **state)
{
    const char *source = "await Promise.all([pay('123456'), pay('123456')])";
    assert_paused(execute(OPTIONS(.source = source, TOOLS, .limits.max_continuation_bytes = 24)),
                  2);
    assert_failed(execute(OPTIONS(.source = source, TOOLS, .limits.max_continuation_bytes = 23)),
                  "RUN_PROTOCOL_ERROR", "maxContinuationBytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(a_racing_resume_waits_and_is_told),
        api_test(all_covers_only_what_came_with_the_token),
        api_test(an_idempotent_call_is_retried_with_its_key),
        api_test(any_other_call_asks_first),
        api_test(a_resume_cannot_declare_a_started_call_idempotent),
        api_test(an_interruption_counts_only_once_a_pause_has_shown_it),
        api_test(a_failed_replay_spends_nothing),
        api_test(a_failure_is_final),
        api_test(a_lost_lock_still_gives_one_effect),
        api_test(a_stored_failure_keeps_its_details),
        api_test(the_calls_that_wait_have_a_size_limit),
        api_test(only_expired_runs_are_pruned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
