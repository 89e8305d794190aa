#include "support/harness.h"

#include <ftw.h>
#include <poll.h>
#include <stdio.h>

enum {
    PATIENCE_MS = 60 * 1000,
    MOMENT_MS = 100
};

cordon_runtime *runtime;
cordon_store *store;
char store_path[64], home_path[64];
struct buf effects;
const struct cordon_secret test_secret = { "thirty-two bytes of test secret!", 32 };

static char folder[32];

void use_runtime(const struct cordon_runtime_options *options)
{
    struct cordon_error error;
    cordon_runtime_free(take_pointer(&runtime));
    if (cordon_runtime_new(options, &runtime, &error) < 0)
        fail_msg("%s\n", error.message);
}

int harness_setup(void **state)
{
    use_runtime(NULL);
    snprintf(folder, sizeof(folder), "/tmp/cordon-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(store_path, sizeof(store_path), "%s/store", folder);
    snprintf(home_path, sizeof(home_path), "%s/home", folder);
    setenv("CORDON_HOME", home_path, 1);
    return cordon_store_open(store_path, &store, NULL);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    return remove(path);
}

int harness_teardown(void **state)
{
    cordon_runtime_free(take_pointer(&runtime));
    cordon_store_close(take_pointer(&store));
    buf_free(&effects);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void echo(cordon_call *call, void *data)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    buf_printf(&effects, "%s%s ", info->name, info->arguments);
    cordon_call_return(call, info->arguments_len > 2 ? info->arguments + 1 : NULL,
                       info->arguments_len - 2);
}

cordon_run *execute(const struct cordon_run_options *options)
{
    cordon_run *run;
    struct cordon_error error;
    if (cordon_execute(runtime, options, &run, &error) < 0)
        fail_msg("%s\n", error.message);
    return run;
}

cordon_run *start(const struct cordon_run_options *options)
{
    cordon_run *run;
    struct cordon_error error;
    if (cordon_run_start(runtime, options, &run, &error) < 0)
        fail_msg("%s\n", error.message);
    return run;
}

static bool await_event(struct cordon_event *event, int timeout_ms)
{
    struct pollfd ready = { .fd = cordon_runtime_fd(runtime), .events = POLLIN };
    while (!cordon_runtime_next(runtime, event))
        if (poll(&ready, 1, timeout_ms) == 0)
            return false;
    return true;
}

struct cordon_event next_event(void)
{
    struct cordon_event event;
    assert_true(await_event(&event, PATIENCE_MS));
    return event;
}

struct cordon_event expect(enum cordon_event_type type)
{
    struct cordon_event event = next_event();
    if (event.type != type)
        fail_msg("event %d, not %d: %s\n", event.type, type, cordon_run_json(event.run) ?: "");
    return event;
}

bool stays_quiet(void)
{
    return !await_event(&(struct cordon_event){ 0 }, MOMENT_MS);
}

static const struct cordon_result *result_with(cordon_run *run, enum cordon_status status)
{
    const struct cordon_result *result = cordon_run_result(run);
    if (!result || result->status != status)
        fail_msg("unexpected result: %.2000s\n", cordon_run_json(run) ?: "none yet");
    return result;
}

void assert_completed(cordon_run *run, const char *value)
{
    assert_string_equal(result_with(run, CORDON_COMPLETED)->value, value);
}

void assert_failed(cordon_run *run, const char *code, const char *message_part)
{
    assert_contains(result_with(run, CORDON_FAILED)->error_message, message_part);
    assert_string_equal(cordon_run_result(run)->error_code, code);
}

void assert_effects(const char *expected)
{
    assert_string_equal(buf_span(&effects).data, expected);
}

const char *assert_paused(cordon_run *run, size_t interruption_count)
{
    const struct cordon_result *result = result_with(run, CORDON_INTERRUPTED);
    assert_int_equal(result->interruption_count, interruption_count);
    return result->continuation;
}

const struct cordon_call_info *call_at(cordon_run *run, size_t index)
{
    assert_true(index < cordon_run_result(run)->call_count);
    return cordon_call_info(cordon_run_result(run)->calls[index]);
}

const struct cordon_call_info *interruption_at(cordon_run *run, size_t index)
{
    assert_true(index < cordon_run_result(run)->interruption_count);
    return cordon_call_info(cordon_run_result(run)->interruptions[index]);
}
