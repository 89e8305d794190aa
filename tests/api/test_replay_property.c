/* A run that is paused, and with a store crashed, at random points equals one that is left alone.
 */
#include "support/harness.h"

#include "base/file.h"

#include <stdio.h>

static const struct cordon_function tools[] = {
    { .name = "t.work", .flags = CORDON_IDEMPOTENT },
    { .name = "t.fail", .flags = CORDON_IDEMPOTENT },
    { .name = "t.witness", .flags = CORDON_IDEMPOTENT },
    { .name = "t.now", .flags = CORDON_IDEMPOTENT | CORDON_SYNC },
};

/* Order is left out, by adding up a hash of each. */
struct tally {
    uint64_t effects, logs;
    char *value;
};

struct trial {
    unsigned chance, pause_percent, crash_percent;
    struct tally tally;
};

static unsigned pauses, crashes;

static bool happens(struct trial *trial, unsigned percent)
{
    return (unsigned)rand_r(&trial->chance) % 100 < percent;
}

static uint64_t hash(const char *text)
{
    uint64_t sum = 14695981039346656037ULL;
    for (; *text; text++)
        sum = (sum ^ (uint8_t)*text) * 1099511628211ULL;
    return sum;
}

static void answer(struct trial *trial, cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    if (info->kind == CORDON_CALL_ASYNC && happens(trial, trial->pause_percent)) {
        cordon_call_interrupt(call, NULL, 0);
        return;
    }
    /* After a crash, a failure is put to a person, and so comes twice. The value shows it once. */
    if (strcmp(info->name, "t.witness") != 0 && strcmp(info->name, "t.fail") != 0)
        trial->tally.effects += hash(info->arguments);
    if (strcmp(info->name, "t.fail") == 0)
        cordon_call_fail(call, &(struct cordon_failure){ .public_message = info->arguments });
    else
        cordon_call_return(call, info->arguments + 1, info->arguments_len - 2);
}

/* Answers calls in a random order. False if it decides to crash first. */
static bool drive(struct trial *trial)
{
    cordon_call *waiting[32];
    for (size_t count = 0;;) {
        struct cordon_event event;
        if (count == 0) {
            event = next_event();
        } else if (!cordon_runtime_next(runtime, &event)) {
            if (happens(trial, trial->crash_percent))
                return false;
            size_t at = (size_t)rand_r(&trial->chance) % count;
            answer(trial, waiting[at]);
            waiting[at] = waiting[--count];
            continue;
        }
        if (event.type == CORDON_EVENT_END)
            return true;
        if (event.type == CORDON_EVENT_CALL)
            waiting[count++] = event.call;
    }
}

static struct tally play(struct trial trial, struct cordon_run_options options)
{
    struct cordon_resolution subset[256];
    cordon_run *previous = NULL;
    for (auto_free char *token = NULL;;) {
        cordon_run *run = start(&options);
        cordon_run_free(take_pointer(&previous));
        bool ended = drive(&trial);
        const struct cordon_result *result = cordon_run_result(run);
        for (size_t i = 0; ended && i < result->log_count; i++)
            trial.tally.logs += hash(result->logs[i].text);
        if (ended && result->status != CORDON_INTERRUPTED) {
            if (!result->value)
                fail_msg("%s\n", cordon_run_json(run));
            trial.tally.value = strdup(result->value);
            cordon_run_free(run);
            return trial.tally;
        }

        free(token);
        options.continuation = token =
            strdup(ended ? result->continuation : cordon_run_handle(run));
        options.resolutions = subset;
        options.resolution_count = 0;
        for (size_t i = 0; ended && i < result->interruption_count; i++)
            if (i == 0 || happens(&trial, 50))
                subset[options.resolution_count++] =
                    (struct cordon_resolution){ interruption_at(run, i)->interruption_id,
                                                CORDON_APPROVE };
        ++*(ended ? &pauses : &crashes);
        if (ended)
            previous = run;
        else
            cordon_run_free(run);
    }
}

/* `ending` is the code that starts the workflow. */
static void compare_with_unpaused(const char *ending, unsigned seeds)
{
    pauses = crashes = 0;
    auto_buf struct buf source = { 0 };
    struct error err;
    assert_int_equal(file_read(TESTS_DIR "/programs/workflow.js", 1 << 16, &source, &err), 0);
    buf_add_str(&source, ending);

    for (unsigned seed = 1; seed <= seeds; seed++) {
        char input[16];
        snprintf(input, sizeof(input), "%u", seed);
        struct cordon_run_options options = {
            .source = source.data, .input = input, FUNCTIONS(tools), SECRET
        };
        struct tally plain = play((struct trial){ seed, 0, 0 }, options);
        struct tally paused = play((struct trial){ seed, 30, 0 }, options);
        options.store = store;
        struct tally crashed = play((struct trial){ seed, 20, 15 }, options);

        for (int i = 0; i < 2; i++) {
            auto_free char *value = i ? crashed.value : paused.value;
            assert_string_equal(value, plain.value);
            assert_int_equal(i ? crashed.effects : paused.effects, plain.effects);
            assert_int_equal(i ? crashed.logs : paused.logs, plain.logs);
        }
        assert_contains(plain.value, "r0");
        free(plain.value);
    }
    assert_true(pauses > 2 * seeds && crashes > seeds);
}

static void paused_equals_unpaused(void **state)
{
    compare_with_unpaused("return await main(input)", 60);
}

/* The value holds the workflow's own, so that a run which ended too soon would show. */
static void so_does_work_that_outlasts_the_body(void **state)
{
    compare_with_unpaused(
        "const out = [];"
        "const poll = setInterval(() => { clearInterval(poll); begin() }, 1);"
        "const begin = async () => { const text = await main(input); out.push(await t.work(text)) "
        "};"
        "setInterval(() => Math.random(), 1);"
        "setTimeout(() => { throw new Error('timed out') }, 1e7);"
        "Promise.race([new Promise((go) => setTimeout(go, 2e7)).then(() => t.work('lost')), 0]);"
        "return out",
        20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(paused_equals_unpaused),
        api_test(so_does_work_that_outlasts_the_body),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
