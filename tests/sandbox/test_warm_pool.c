/* Run by test_machine.py, which gives it a home and an image. */
#include "base/io.h"
#include "base/time.h"
#include "sandbox/sandbox.h"
#include "sandbox/session.h"
#include "sandbox/warm_pool.h"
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
static struct places places;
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

static int collect(struct session *session, enum answer type, struct span bytes,
                   struct error *error)
{
    buf_add_span(session->data, bytes);
    return 0;
}

static struct buf output_of(const struct machine *machine, const char *script)
{
    struct buf output = { 0 };
    auto_buf struct buf words = { 0 };
    buf_printf(&words, "sh%c-c%c%s%c", 0, 0, script, 0);
    struct session session = {
        { .arguments = buf_span(&words) }, .input_fd = -1, .on_output = collect, .data = &output
    };
    succeed(session_run(machine, &session, &err));
    assert_int_equal(session.value, 0);
    return output;
}

static void a_waiting_machine_is_paused_and_wakes_fresh(void **state)
{
    struct machine machines[SIZE];
    struct buf randomness[SIZE];
    assert_int_equal(warm_pool_take(pool, &machines[0], &err), -EAGAIN);
    fill();
    for (size_t i = 0; i < SIZE; i++)
        succeed(warm_pool_take(pool, &machines[i], &err));
    assert_int_equal(warm_pool_take(pool, &(struct machine){ 0 }, &err), -EAGAIN);

    struct usage before, after;
    sleep(1);
    succeed(machine_usage(&machines[0], &before, &err));
    sleep(3);
    succeed(machine_usage(&machines[0], &after, &err));
    assert_in_range(after.cpu_ms, before.cpu_ms, before.cpu_ms + 2);

    for (size_t i = 0; i < SIZE; i++) {
        uint64_t start_ms = wall_ms();
        succeed(machine_begin(&machines[i], 0, 0, false, &err));
        auto_buf struct buf clock = output_of(&machines[i], "date +%s%3N");
        assert_in_range(strtoull(clock.data, NULL, 10), start_ms - 1000, wall_ms());
        randomness[i] = output_of(&machines[i], "od -N16 /dev/urandom && mkdir only-once");
        machine_drop(&machines[i]);
    }
    assert_string_not_equal(randomness[0].data, randomness[1].data);
    buf_free(&randomness[0]);
    buf_free(&randomness[1]);
}

static void one_becomes_a_named_sandbox(void **state)
{
    struct machine machine;
    struct sandbox_record record = { "adopted", .image_name = DEFAULT_IMAGE, .vcpus = boot.vcpus,
                                     .memory_bytes = boot.memory_bytes,
                                     .disk_bytes = boot.format_bytes };
    memcpy(record.image, image.digest, sizeof(record.image));
    fill();
    succeed(warm_pool_take(pool, &machine, &err));
    succeed(sandbox_adopt(&places, &record, &(struct document){ 0 }, &machine, &err));
    auto_buf struct buf output = output_of(&machine, "echo kept | tee note");
    assert_string_equal(output.data, "kept\n");
    machine_drop(&machine);
    succeed(sandbox_stop(&places, record.name, &err));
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
    assert_int_equal(warm_pool_update(pool, &err), -EPIPE);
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
    if (places_open(&places, &err) < 0 || image_find(&places, DEFAULT_IMAGE, &image, &err) < 0 ||
        warm_pool_new(&places, image.digest, boot, SIZE, &pool, &err) < 0)
        return fputs(err.message, stderr), 1;
    int failed_count = cmocka_run_group_tests(tests, NULL, NULL);
    warm_pool_free(pool);
    places_close(&places);
    return failed_count;
}
