/* Each allocation of a pause and a resume fails in turn. The sanitizers watch for what that leaks.
 */
#include "support/harness.h"

static long countdown;

static bool fails_now(void)
{
    if (countdown <= 0 || --countdown > 0)
        return false;
    errno = ENOMEM;
    return true;
}

#define FAILING(name, parameters, arguments)                                                       \
    void *real_##name parameters __asm__("__real_" #name);                                         \
    void *failing_##name parameters __asm__("__wrap_" #name);                                      \
    void *failing_##name parameters                                                                \
    {                                                                                              \
        return fails_now() ? NULL : real_##name arguments;                                         \
    }

FAILING(malloc, (size_t size), (size))
FAILING(calloc, (size_t count, size_t size), (count, size))
FAILING(realloc, (void *block, size_t size), (block, size))
FAILING(strdup, (const char *text), (text))

static int payments;

static void pay(cordon_call *call, void *data)
{
    payments++;
    cordon_call_return_string(call, "paid", CORDON_NUL_TERMINATED);
}

static void load(cordon_call *call, void *data)
{
    cordon_call_return_string(call, "export default\n{ a: 1 }", CORDON_NUL_TERMINATED);
}

/* NULL, or a run that failed for want of memory and no other reason, if the failure came here. */
static cordon_run *attempt(const struct cordon_run_options *options)
{
    cordon_run *run;
    struct cordon_error error;
    if (cordon_execute(runtime, options, &run, &error) < 0) {
        assert_contains(error.message, "memory");
        return NULL;
    }
    const char *json = cordon_run_json(run) ?: cordon_run_json(run);
    if (cordon_run_result(run)->status != CORDON_FAILED)
        return run;
    assert_contains(json, "memory");
    return NULL;
}

static void fail_each_allocation(cordon_store *kept_in)
{
    static const struct cordon_function tools[] = {
        { .name = "t.pay", .flags = CORDON_APPROVAL, .handler = pay },
    };
    long position = 0;
    for (countdown = 0; countdown == 0;) {
        payments = 0;
        countdown = ++position;
        struct cordon_run_options options = {
            .source = "console.log(input); const m = await import('m');"
                      "const why = await t.nope().catch(e => e.message);"
                      "return [why, await t.pay(m.default, m.default, new Uint8Array(1))]",
            .input = "{\"a\\n\":1}",
            .module_loader = &(struct cordon_module_loader){ .handler = load },
            .store = kept_in,
            FUNCTIONS(tools),
            SECRET,
        };
        cordon_run *run = attempt(&options);
        assert_int_equal(payments, 0);
        if (!run)
            continue;
        options.continuation = assert_paused(run, 1);
        options.resolutions =
            &(struct cordon_resolution){ interruption_at(run, 0)->interruption_id, CORDON_APPROVE };
        options.resolution_count = 1;
        if ((run = attempt(&options)))
            assert_completed(run, "[\"Unknown host function: t.nope. There are: t.pay\",\"paid\"]");
        assert_in_range(payments, run != NULL, 1);
    }
    countdown = 0;
    assert_true(position > 100);
}

static void with_a_token(void **state)
{
    fail_each_allocation(NULL);
}

static void with_a_store(void **state)
{
    fail_each_allocation(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = { api_test(with_a_token), api_test(with_a_store) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
