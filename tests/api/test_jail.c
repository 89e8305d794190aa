/* The real filter and the kernel's limits, against a worker that tries everything. */
#include "support/harness.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum {
    LAST_SYSTEM_CALL = 600,
    MIB = 1 << 20
};

static int setup(void **state)
{
    int rc = harness_setup(state);
    use_runtime(&(struct cordon_runtime_options){ .worker_path = BUILD_DIR "/probe-worker" });
    return rc;
}

/* The probe returns whatever the call does, so only the filter can make this false. */
static bool survives(long number, long a, long b, long c, long d)
{
    char command[128];
    snprintf(command, sizeof(command), "syscall %ld %ld %ld %ld %ld -1", number, a, b, c, d);
    cordon_run *run = execute(OPTIONS(.source = command));
    bool completed = cordon_run_result(run)->status == CORDON_COMPLETED;
    if (!completed)
        assert_failed(run, "RUN_WORKER_CRASHED", "forbidden system call");
    cordon_run_free(run);
    return completed;
}

static void every_other_system_call_is_fatal(void **state)
{
    for (long number = 0; number <= LAST_SYSTEM_CALL; number++) {
#ifdef __x86_64__
        /* uretprobe and uprobe: Linux shows them to no filter, and they fail outside a probe. */
        if (number == 335 || number == 336)
            continue;
#endif
        if (survives(number, 0, 0, 0, 0) != (number == SYS_brk || number == SYS_munmap))
            fail_msg("system call %ld\n", number);
    }
}

static void allowed_calls_are_held_to_their_arguments(void **state)
{
    enum {
        RW = PROT_READ | PROT_WRITE,
        PLAIN = MAP_PRIVATE | MAP_ANONYMOUS
    };
    assert_true(survives(SYS_write, 3, 0, 0, 0));
    assert_false(survives(SYS_write, 1, 0, 0, 0));
    assert_true(survives(SYS_read, 3, 0, 0, 0));
    assert_false(survives(SYS_read, 4, 0, 0, 0));
    assert_true(survives(SYS_mmap, 0, 4096, RW, PLAIN));
    assert_false(survives(SYS_mmap, 0, 4096, RW | PROT_EXEC, PLAIN));
    assert_false(survives(SYS_mmap, 0, 4096, RW, MAP_SHARED | MAP_ANONYMOUS));
    assert_false(survives(SYS_mmap, 0, 4096, RW, MAP_PRIVATE));
    assert_true(survives(SYS_mremap, 0, 4096, 8192, MREMAP_MAYMOVE));
    assert_false(survives(SYS_mremap, 0, 4096, 8192, MREMAP_MAYMOVE | MREMAP_FIXED));
#ifdef __x86_64__
    assert_false(survives(SYS_brk | __X32_SYSCALL_BIT, 0, 0, 0, 0));
    assert_failed(execute(OPTIONS(.source = "i386")), "RUN_WORKER_CRASHED", "died");
#endif
}

static void the_kernel_holds_memory_and_stack(void **state)
{
    cordon_run *run = execute(OPTIONS(.source = "hoard", .limits.memory_limit_bytes = 32 * MIB,
                                      .limits.max_stack_size_bytes = MIB));
    assert_in_range(strtol(cordon_run_result(run)->value, NULL, 10), 32, 32 + 4 + 1 + 12);
    assert_completed(execute(OPTIONS(.source = "stack 32")), "32");
    assert_failed(execute(OPTIONS(.source = "stack 37")), "RUN_WORKER_CRASHED", "died");
}

static void misbehaviour_gives_a_clean_error(void **state)
{
    assert_completed(execute(OPTIONS(.source = "environment")), "0");
    assert_failed(execute(OPTIONS(.source = "garbage")), "RUN_PROTOCOL_ERROR",
                  "breaks the protocol");
    assert_failed(execute(OPTIONS(.source = "crash")), "RUN_WORKER_CRASHED", "died");
    assert_completed(execute(OPTIONS(.source = "linger")), "0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_other_system_call_is_fatal),
        cmocka_unit_test(allowed_calls_are_held_to_their_arguments),
        cmocka_unit_test(the_kernel_holds_memory_and_stack),
        cmocka_unit_test(misbehaviour_gives_a_clean_error),
    };
    return cmocka_run_group_tests(tests, setup, harness_teardown);
}
