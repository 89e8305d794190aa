/* Sandboxes beside a bare QEMU. The two take turns, so that the machine's drift hits both. */
#include "../measure.h"
#include "bare.h"
#include "base/io.h"
#include "sandbox/copy.h"
#include "sandbox/exec.h"
#include "sandbox/vmm/host.h"
#include "sandbox/warm_pool.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>

enum {
    BOOT_ROUNDS = 9,
    COPY_ROUNDS = 5,
    CROWD = 20,
    SETTLE_SECONDS = 3,
    MAX_IDLE_MIB = 20
};

static const struct boot usual = { DEFAULT_VCPUS, DEFAULT_MEMORY_BYTES, DEFAULT_DISK_BYTES, true,
                                   .shares_image = true };
static struct paths paths;
static struct image image;
static struct error error;
static int missed;

static void print_line(const char *text)
{
    fprintf(stderr, "%s\n", text);
}

static void run(const struct machine *machine, struct span arguments)
{
    auto_exec struct exec exec = NO_EXEC;
    struct exec_spec spec = { { .arguments = arguments } };
    struct exec_handler handler = { 0 };
    check(exec_run(machine, &spec, &(struct exec_input){ 0 }, &handler, &exec, &error), &error);
    if (ending_exit_code(exec.ending, exec.value) != 0)
        errx(1, "%s failed", arguments.data);
}

#define RUN(machine, words) run(machine, (struct span){ words, sizeof(words) })

static void launch(struct machine *machine)
{
    auto_close int image_fd = check(image_open(&paths, image.digest, &error), &error);
    check(machine_launch(&paths, NULL, image_fd, &usual, machine, &error), &error);
}

static void await_and_run(struct machine *machine)
{
    check(machine_await(machine, &error), &error);
    RUN(machine, "true");
}

/* Nothing else is running, so each start also loads the template's memory from the cache. */
static double time_template(void)
{
    auto_machine struct machine machine = NO_MACHINE;
    double start_ms = now_ms();
    launch(&machine);
    await_and_run(&machine);
    return now_ms() - start_ms;
}

static double time_pool(void)
{
    struct warm_pool *pool;
    struct machine machine = NO_MACHINE;
    check(warm_pool_new(&paths, image.digest, usual, 1, &pool, &error), &error);
    check(warm_pool_fill(pool, &error), &error);
    while (check(warm_pool_update(pool, &error), &error) == 0)
        poll(&(struct pollfd){ warm_pool_fd(pool), POLLIN, 0 }, 1, -1);
    sleep(1);

    double start_ms = now_ms();
    check(warm_pool_take(pool, &machine, &error), &error);
    check(machine_begin(&machine, &(struct begin){ 0 }, &error), &error);
    RUN(&machine, "true");
    double ms = now_ms() - start_ms;
    machine_end(&machine);
    warm_pool_free(pool);
    return ms;
}

static const char *judge(bool is_met)
{
    missed += !is_met;
    return is_met ? "met" : "MISSED";
}

static void measure_starts(void)
{
    auto_buf struct buf cold = { 0 };
    auto_buf struct buf cloned = { 0 };
    auto_buf struct buf pooled = { 0 };
    time_template();
    for (int round = 0; round < BOOT_ROUNDS; round++) {
        struct bare bare;
        samples_add(&cold, bare_boot(&bare, &paths, image.digest));
        bare_stop(&bare);
        samples_add(&cloned, time_template());
        samples_add(&pooled, time_pool());
    }
    double cold_ms = samples_percentile(&cold, 50), cloned_ms = samples_percentile(&cloned, 50),
           pooled_ms = samples_percentile(&pooled, 50);
    printf("Until `true` has finished, medians of %d\n", BOOT_ROUNDS);
    printf("  bare cold boot   %7.1f ms\n", cold_ms);
    printf("  from a template  %7.1f ms  %5.1fx  target 15x: %s\n", cloned_ms, cold_ms / cloned_ms,
           judge(cold_ms >= 15 * cloned_ms));
    printf("  from the pool    %7.1f ms  %5.1fx  target 50x: %s\n", pooled_ms, cold_ms / pooled_ms,
           judge(cold_ms >= 50 * pooled_ms));
}

static void write_random_file(const char *path)
{
    static char piece[PIECE_BYTES];
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    for (size_t done = 0; done < TRANSFER_BYTES; done += sizeof(piece))
        if (getrandom(piece, sizeof(piece), 0) < 0 ||
            io_write(fd, (struct span){ piece, sizeof(piece) }) < 0)
            err(1, "cannot write %s", path);
}

static double time_copy(const struct machine *machine, const char *from, const char *to,
                        bool is_outward)
{
    double start_ms = now_ms();
    check(copy_run(machine, &(struct copy){ from, to, is_outward, NULL, UINT64_MAX, print_line },
                   &error),
          &error);
    return now_ms() - start_ms;
}

static void report_copy(const char *direction, struct buf *raw, struct buf *copied)
{
    double mib_ms = 1000.0 * TRANSFER_BYTES / (1 << 20);
    double raw_rate = mib_ms / samples_percentile(raw, 50),
           rate = mib_ms / samples_percentile(copied, 50);
    printf("  %-3s  raw channel %4.0f MiB/s, file %4.0f MiB/s  %.2f  target 0.33: %s\n", direction,
           raw_rate, rate, rate / raw_rate, judge(3 * rate >= raw_rate));
    buf_free(raw);
    buf_free(copied);
}

static void measure_copies(void)
{
    char folder[] = "/tmp/cordon-bench-XXXXXX", source[64], copy[64];
    if (!mkdtemp(folder))
        err(1, "cannot create a folder");
    snprintf(source, sizeof(source), "%s/source", folder);
    snprintf(copy, sizeof(copy), "%s/copy", folder);
    write_random_file(source);

    struct buf raw[2] = { 0 }, copied[2] = { 0 };
    struct bare bare;
    bare_boot(&bare, &paths, image.digest);
    for (int round = 0; round < COPY_ROUNDS; round++) {
        auto_machine struct machine machine = NO_MACHINE;
        launch(&machine);
        await_and_run(&machine);
        samples_add(&raw[0], bare_transfer(&bare, ORDER_TAKE));
        samples_add(&copied[0], time_copy(&machine, source, "file", false));
        RUN(&machine, "sync");
        samples_add(&raw[1], bare_transfer(&bare, ORDER_GIVE));
        samples_add(&copied[1], time_copy(&machine, "file", copy, true));
        unlink(copy);
    }
    bare_stop(&bare);
    unlink(source);
    rmdir(folder);
    printf("A file of %d MiB, in a new sandbox each time, medians of %d\n", TRANSFER_BYTES >> 20,
           COPY_ROUNDS);
    report_copy("in", &raw[0], &copied[0]);
    report_copy("out", &raw[1], &copied[1]);
}

/* Of a process and all below it. */
static double pss_mib(pid_t pid)
{
    char path[64], children[256], *rest = children;
    snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", pid);
    double mib = (double)io_read_counter(AT_FDCWD, path, "\nPss:") / 1024;
    if (mib == 0)
        errx(1, "cannot read %s", path);
    snprintf(path, sizeof(path), "/proc/%d/task/%d/children", pid, pid);
    io_read_setting(AT_FDCWD, path, children, sizeof(children));
    for (long child; (child = strtol(rest, &rest, 10));)
        mib += pss_mib((pid_t)child);
    return mib;
}

/* Returns the PSS of each. */
static double measure_crowd(size_t count)
{
    struct machine machines[CROWD];
    double start_ms = now_ms(), mib = 0;
    for (size_t i = 0; i < count; i++)
        launch(&machines[i]);
    for (size_t i = 0; i < count; i++)
        await_and_run(&machines[i]);
    double ms = now_ms() - start_ms;
    sleep(SETTLE_SECONDS);
    for (size_t i = 0; i < count; i++)
        mib += pss_mib(machines[i].pid) / (double)count;
    for (size_t i = 0; i < count; i++) {
        RUN(&machines[i], "true");
        machine_end(&machines[i]);
    }
    printf("  %2zu at once  all ran `true` within %5.0f ms, then %4.1f MiB PSS each\n", count, ms,
           mib);
    return mib;
}

static void measure_memory(void)
{
    puts("Idle, over the supervisor, bubblewrap and QEMU");
    measure_crowd(1);
    bool is_met = measure_crowd(CROWD) < MAX_IDLE_MIB;
    printf("  target %d MiB for %d: %s\n", MAX_IDLE_MIB, CROWD, judge(is_met));
}

/* An argument names the one part to run. */
int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    setlinebuf(stdout);
    check(host_check(&error), &error);
    check(paths_open(&paths, &error), &error);
    image = default_image();
    printf("Guests use %s\n", host_uses_kvm(&error) ? "KVM" : "software emulation");
    if (argc < 2 || strcmp(argv[1], "starts") == 0)
        measure_starts();
    if (argc < 2 || strcmp(argv[1], "copies") == 0)
        measure_copies();
    if (argc < 2 || strcmp(argv[1], "memory") == 0)
        measure_memory();
    paths_close(&paths);
    return missed > 0;
}
