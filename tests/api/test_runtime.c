/* Processes, and living inside someone else's. */
#include "support/harness.h"

#include "base/file.h"

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

static const struct cordon_function tools[] = { { .name = "echo", .handler = echo } };

static struct buf read_proc(long pid, const char *file)
{
    char path[96];
    struct buf text = { 0 };
    struct error err;
    snprintf(path, sizeof(path), "/proc/%ld/task/%ld/%s", pid, pid, file);
    file_read(path, 1 << 16, &text, &err);
    buf_add_str(&text, "");
    return text;
}

static pid_t zygote_pid(void)
{
    auto_buf struct buf children = read_proc(getpid(), "children");
    return (pid_t)strtol(children.data, NULL, 10);
}

/* Only a worker with a run has a limit on its address space. The newest is listed last. */
static long look_for_serving_worker(void)
{
    auto_buf struct buf children = read_proc(zygote_pid(), "children");
    long newest = 0;
    char *rest = children.data;
    for (long pid; (pid = strtol(rest, &rest, 10));) {
        auto_buf struct buf limits = read_proc(pid, "limits");
        const char *line = strstr(limits.data, "Max address space");
        if (line && strtoull(line + strlen("Max address space"), NULL, 10))
            newest = pid;
    }
    return newest;
}

/* The kernel's list of children can skip one if another exits while it is read: see proc(5). */
static long serving_worker_pid(void)
{
    long pid = 0;
    for (int attempt = 0; !pid && attempt < 5; attempt++)
        pid = look_for_serving_worker();
    return pid;
}

static void no_two_runs_share_a_process(void **state)
{
    long pids[100];
    for (size_t i = 0; i < ARRAY_LEN(pids); i++) {
        cordon_run *run =
            start(OPTIONS(.source = "const clean = !('mark' in {}) && !globalThis.mark;"
                                    "Object.prototype.mark = globalThis.mark = 1;"
                                    "return await echo(clean)",
                          FUNCTIONS(tools)));
        cordon_call *call = expect(CORDON_EVENT_CALL).call;
        assert_true((pids[i] = serving_worker_pid()) > 0);
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(pids[i], pids[j]);
        echo(call, NULL);
        expect(CORDON_EVENT_END);
        assert_completed(run, "true");
    }
}

static void workers_of_one_zygote_draw_different_numbers(void **state)
{
    assert_string_not_equal(
        cordon_run_result(execute(OPTIONS(.source = "return Math.random()")))->value,
        cordon_run_result(execute(OPTIONS(.source = "return Math.random()")))->value);
}

static void a_runaway_ends_alone(void **state)
{
    cordon_run *good = start(OPTIONS(.source = "return await echo(1)", FUNCTIONS(tools)));
    cordon_call *call = expect(CORDON_EVENT_CALL).call;
    assert_failed(execute(OPTIONS(.source = "for (;;);", .limits.timeout_ms = 100)), "RUN_TIMEOUT",
                  "timed out");
    assert_failed(execute(OPTIONS(.source = "for (const a = [];;) a.push([a])")),
                  "RUN_MEMORY_LIMIT", "memory");
    echo(call, NULL);
    expect(CORDON_EVENT_END);
    assert_completed(good, "1");
}

static void runs_past_the_cap_are_refused(void **state)
{
    use_runtime(&(struct cordon_runtime_options){ .max_workers = 40 });
    for (int i = 0; i < 40; i++)
        start(OPTIONS(.source = "await echo()", FUNCTIONS(tools)));
    cordon_call *last = NULL;
    for (int i = 0; i < 40; i++)
        last = expect(CORDON_EVENT_CALL).call;
    assert_failed(execute(OPTIONS(.source = "return 1")), "RUN_CONCURRENCY_LIMIT", "40");
    echo(last, NULL);
    expect(CORDON_EVENT_END);
    assert_completed(execute(OPTIONS(.source = "return 1")), "1");
}

static void a_killed_zygote_is_replaced(void **state)
{
    cordon_run *run = start(OPTIONS(.source = "await echo()", FUNCTIONS(tools)));
    expect(CORDON_EVENT_CALL);
    pid_t zygote = zygote_pid();
    assert_true(zygote > 0);
    assert_int_equal(kill(zygote, SIGKILL), 0);
    expect(CORDON_EVENT_CANCEL);
    expect(CORDON_EVENT_END);
    assert_failed(run, "RUN_WORKER_CRASHED", "died");
    assert_true(stays_quiet());
    assert_completed(execute(OPTIONS(.source = "return 1")), "1");
}

static void a_worker_that_is_none_gives_an_error(void **state)
{
    cordon_runtime *none;
    struct cordon_error error;
    assert_int_equal(
        cordon_runtime_new(&(struct cordon_runtime_options){ .worker_path = "/no/such" }, &none,
                           &error),
        -ENOENT);
    assert_contains(error.message, "/no/such");
    use_runtime(&(struct cordon_runtime_options){ .worker_path = "/bin/true" });
    assert_failed(execute(OPTIONS(.source = "return 1")), "RUN_ERROR", "exited before");
}

static size_t count_entries(const char *path)
{
    size_t count = 0;
    DIR *folder = opendir(path);
    assert_non_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void a_runtime_leaves_nothing_behind(void **state)
{
    cordon_runtime_free(take_pointer(&runtime));
    size_t descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    use_runtime(NULL);
    for (int i = 0; i < 20; i++)
        execute(OPTIONS(.source = "await echo()", FUNCTIONS(tools), .store = store));
    start(OPTIONS(.source = "await echo()", FUNCTIONS(tools), .store = store));
    expect(CORDON_EVENT_CALL);
    long worker = serving_worker_pid();
    assert_int_equal(count_entries("/proc/self/task"), threads);

    cordon_runtime_free(take_pointer(&runtime));
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    assert_int_equal(zygote_pid(), 0);
    assert_int_equal(kill((pid_t)worker, 0), -1);
}

static void *make_and_use_runtime(void *out)
{
    cordon_runtime **own = out;
    bool good = cordon_runtime_new(NULL, own, NULL) == 0;
    for (int i = 0; good && i < 20; i++) {
        cordon_run *run;
        good = cordon_execute(*own, OPTIONS(.source = "return 1"), &run, NULL) == 0 &&
               cordon_run_result(run)->status == CORDON_COMPLETED;
    }
    return good ? out : NULL;
}

static void runtimes_outlive_the_threads_that_made_them(void **state)
{
    pthread_t threads[4];
    cordon_runtime *made[4];
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_and_use_runtime, &made[i]), 0);
    for (size_t i = 0; i < 4; i++) {
        void *outcome;
        pthread_join(threads[i], &outcome);
        assert_non_null(outcome);
        cordon_runtime_free(runtime);
        runtime = made[i];
        assert_completed(execute(OPTIONS(.source = "return 2")), "2");
    }
}

static void *return_deepest_value(void *run)
{
    cordon_execute(runtime,
                   OPTIONS(.source = "let e = 0; for (let i = 0; i < 1999; i++) {"
                                     "  e = new Error('', {cause: e}); e.errors = e }"
                                     "return e",
                           .limits.max_value_depth = 2000),
                   run, NULL);
    return NULL;
}

static void a_script_cannot_overflow_a_small_host_stack(void **state)
{
    pthread_attr_t small;
    pthread_t thread;
    cordon_run *run;
    pthread_attr_init(&small);
    assert_int_equal(pthread_attr_setstacksize(&small, 128 * 1024), 0);
    assert_int_equal(pthread_create(&thread, &small, return_deepest_value, &run), 0);
    pthread_join(thread, NULL);
    assert_int_equal(cordon_run_result(run)->status, CORDON_COMPLETED);
}

static void expect_running(const struct cordon_stored_run *run, void *count)
{
    *(int *)count += strcmp(run->state, "running") == 0;
}

static void a_forked_child_can_free_what_it_inherits(void **state)
{
    cordon_run *run =
        start(OPTIONS(.source = "return await echo(1)", FUNCTIONS(tools), .store = store));
    cordon_call *call = expect(CORDON_EVENT_CALL).call;
    pid_t zygote = zygote_pid(), child = fork();
    if (child == 0) {
        cordon_runtime_free(runtime);
        cordon_store_close(store);
        _exit(0);
    }
    int status, running = 0;
    assert_true(waitpid(child, &status, 0) == child && status == 0);

    cordon_store_list(store, expect_running, &running, NULL);
    assert_int_equal(running, 1);
    echo(call, NULL);
    expect(CORDON_EVENT_END);
    assert_completed(run, "1");
    assert_int_equal(zygote_pid(), zygote);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(no_two_runs_share_a_process),
        api_test(workers_of_one_zygote_draw_different_numbers),
        api_test(a_runaway_ends_alone),
        api_test(runs_past_the_cap_are_refused),
        api_test(a_killed_zygote_is_replaced),
        api_test(a_worker_that_is_none_gives_an_error),
        api_test(a_runtime_leaves_nothing_behind),
        api_test(a_script_cannot_overflow_a_small_host_stack),
        api_test(a_forked_child_can_free_what_it_inherits),
        api_test(runtimes_outlive_the_threads_that_made_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
