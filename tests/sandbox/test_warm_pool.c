/* Run by test_machine.py, which gives it a home and an image. */
#include "base/io.h"
#include "base/time.h"
#include "blobs/images.h"
#include "sandbox/exec.h"
#include "sandbox/warm_pool.h"
#include "service/sandboxes/background.h"
#include "service/sandboxes/sandboxes.h"
#include "support/check.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

enum {
    SIZE = 2
};

static const struct boot boot = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES, DEFAULT_DISK_BYTES };
static struct paths paths;
static struct image image;
static struct warm_pool *pool;
static struct error err;

static void succeed(int rc)
{
    if (rc < 0)
        fail_msg("%s", err.message);
}

static void fill(void)
{
    succeed(warm_pool_fill(pool, &err));
    for (int ready; succeed(ready = warm_pool_update(pool, &err)), ready < SIZE;)
        poll(&(struct pollfd){ warm_pool_fd(pool), POLLIN, 0 }, 1, -1);
}

static int collect(void *output, const struct exec_event *event, struct error *error)
{
    buf_add_span(output, event->bytes);
    return 0;
}

static struct buf output_of(const struct machine *machine, const char *script)
{
    struct buf output = { 0 };
    auto_buf struct buf words = { 0 };
    buf_printf(&words, "sh%c-c%c%s%c", 0, 0, script, 0);
    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { { .arguments = buf_span(&words) } };
    struct exec_handler handler = { collect, .data = &output };
    succeed(exec_run(machine, &spec, &(struct exec_input){ 0 }, &handler, &exec, &err));
    assert_int_equal(exec.value, 0);
    return output;
}

static void a_waiting_machine_is_paused_and_wakes_fresh(void **state)
{
    struct machine machines[SIZE];
    struct buf randomness[SIZE];
    assert_int_equal(warm_pool_take(pool, &machines[0], &err), ERR_TRY_AGAIN);
    fill();
    for (size_t i = 0; i < SIZE; i++)
        succeed(warm_pool_take(pool, &machines[i], &err));
    assert_int_equal(warm_pool_take(pool, &(struct machine){ 0 }, &err), ERR_TRY_AGAIN);

    struct usage before, after;
    sleep(1);
    succeed(machine_usage(&machines[0], &before, &err));
    sleep(3);
    succeed(machine_usage(&machines[0], &after, &err));
    assert_in_range(after.cpu_ms, before.cpu_ms, before.cpu_ms + 2);

    for (size_t i = 0; i < SIZE; i++) {
        uint64_t start_ms = wall_ms();
        succeed(machine_begin(&machines[i], &(struct begin){ 0 }, &err));
        auto_buf struct buf clock = output_of(&machines[i], "date +%s%3N");
        assert_in_range(strtoull(clock.data, NULL, 10), start_ms - 1000, wall_ms());
        randomness[i] = output_of(&machines[i], "od -N16 /dev/urandom && mkdir only-once");
        machine_end(&machines[i]);
    }
    assert_string_not_equal(randomness[0].data, randomness[1].data);
    buf_free(&randomness[0]);
    buf_free(&randomness[1]);
}

static void one_becomes_a_named_sandbox(void **state)
{
    static struct service *service;
    struct caller caller = caller_operator();
    succeed(service_open(&(struct service_settings){ 0 }, &service, &err));
    assert_true(machine_pool_start(service, 1));
    while (!service_metrics(service)->warm_machines)
        usleep(10000);

    auto_sandbox struct sandbox sandbox = NO_SANDBOX;
    succeed(
        sandboxes_create(service, &caller, &(struct sandbox_spec){ "adopted" }, &sandbox, &err));
    assert_int_equal(service_metrics(service)->warm_starts, 1);
    auto_buf struct buf output = output_of(&sandbox.machine, "echo kept | tee note");
    assert_string_equal(output.data, "kept\n");
    succeed(sandboxes_stop(service, &caller, BY_NAME("adopted"), &sandbox, &err));
    service_begin_shutdown(service);
    machine_pool_stop();
}

static void one_that_dies_is_never_handed_out(void **state)
{
    char path[64];
    int pid;
    fill();
    snprintf(path, sizeof(path), "/proc/self/task/%d/children", getpid());
    char children[256];
    succeed(io_read_setting(AT_FDCWD, path, children, sizeof(children)));
    /* The last child is the newest, and so is in the pool. */
    for (char *rest = children; (pid = (int)strtol(rest, &rest, 10)) && rest[1];)
        ;
    assert_true(pid > 0 && kill(pid, SIGTERM) == 0);
    poll(&(struct pollfd){ warm_pool_fd(pool), POLLIN, 0 }, 1, -1);
    assert_int_equal(warm_pool_update(pool, &err), ERR_MACHINE_LOST);
    assert_int_equal(warm_pool_update(pool, &err), SIZE - 1);
    fill();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_waiting_machine_is_paused_and_wakes_fresh),
        cmocka_unit_test(one_becomes_a_named_sandbox),
        cmocka_unit_test(one_that_dies_is_never_handed_out),
    };
    signal(SIGPIPE, SIG_IGN);
    if (paths_open(&paths, &err) < 0 || image_find(&paths, DEFAULT_IMAGE, &image, &err) < 0 ||
        warm_pool_new(&paths, image.digest, boot, SIZE, &pool, &err) < 0)
        return fputs(err.message, stderr), 1;
    int failed_count = cmocka_run_group_tests(tests, NULL, NULL);
    warm_pool_free(pool);
    paths_close(&paths);
    return failed_count;
}
