/* `make bench`. docs/reference/performance.md explains the method. It exits 1 if a target is
 * missed. */
#include "cordon.h"
#include "measure.h"

#include <err.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    ROUNDS = 10,
    SMALL_LEDGER = 1000,
    LARGE_LEDGER = 10000
};

static cordon_runtime *runtime;
static cordon_store *store;
static struct buf rows;
static int floor_fd;

static void echo(cordon_call *call, void *data)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    cordon_call_return(call, info->arguments + 1, info->arguments_len - 2);
}

static void list_rows(cordon_call *call, void *data)
{
    cordon_call_return(call, rows.data, rows.len);
}

static struct cordon_run_options options_with_tools(const char *source)
{
    static const struct cordon_function functions[] = {
        { .name = "tools.echo", .handler = echo },
        { .name = "tools.rows", .handler = list_rows },
        { .name = "tools.ask", .flags = CORDON_APPROVAL, .handler = echo },
    };
    static const struct cordon_secret secret = { "a secret for the benchmark alone", 32 };
    return (struct cordon_run_options){ .source = source,
                                        .functions = functions,
                                        .function_count = ARRAY_LEN(functions),
                                        .secrets = &secret,
                                        .secret_count = 1,
                                        .reusable_tokens = true,
                                        .limits.max_bridge_requests = 2 * LARGE_LEDGER };
}

static cordon_run *execute(const struct cordon_run_options *options)
{
    cordon_run *run;
    struct cordon_error error;
    if (cordon_execute(runtime, options, &run, &error) < 0)
        errx(1, "%s", error.message);
    return run;
}

/* From the call that starts it to the one that frees it, with its answer checked. */
static double time_run(struct cordon_run_options options, long expected)
{
    double start = now_ms();
    cordon_run *run = execute(&options);
    const char *value = cordon_run_result(run)->value;
    if (!value || strtol(value, NULL, 10) != expected)
        errx(1, "wrong result: %s", cordon_run_json(run));
    cordon_run_free(run);
    return now_ms() - start;
}

static double time_floor(long floor)
{
    double ms;
    if (write(floor_fd, &(char){ (char)floor }, 1) != 1 || read(floor_fd, &ms, sizeof(ms)) <= 0)
        errx(1, "cordon-bench-floor has gone");
    return ms;
}

/* A different source each time, so that nothing could be cached. */
static double time_trivial(long pause_us)
{
    static long next;
    char source[32];
    snprintf(source, sizeof(source), "return %ld", ++next);
    if (pause_us)
        usleep((useconds_t)pause_us);
    return time_run((struct cordon_run_options){ .source = source }, next);
}

static double time_calls(long stored)
{
    struct cordon_run_options options = options_with_tools(
        "let sum = 0; for (let i = 0; i < 200; i++) sum += await tools.echo(i); return sum");
    options.store = stored ? store : NULL;
    return time_run(options, 199 * 200 / 2);
}

static double time_rows(long unused)
{
    return time_run(
        options_with_tools("return (await tools.rows()).reduce((sum, row) => sum + row.amount, 0)"),
        ROWS_SUM);
}

static double time_resume_of(cordon_run *paused, struct cordon_run_options options)
{
    options.continuation = cordon_run_result(paused)->continuation;
    options.resolutions = &(struct cordon_resolution){ .decision = CORDON_APPROVE };
    options.resolution_count = 1;
    double ms = time_run(options, 7);
    cordon_run_free(paused);
    return ms;
}

static double time_pause(long stored)
{
    struct cordon_run_options options = options_with_tools("return await tools.ask(7)");
    options.store = stored ? store : NULL;
    double start = now_ms();
    time_resume_of(execute(&options), options);
    return now_ms() - start;
}

static double time_resume(long calls)
{
    char source[128];
    snprintf(source, sizeof(source),
             "for (let i = 0; i < %ld; i++) await tools.echo(i); return await tools.ask(7)", calls);
    struct cordon_run_options options = options_with_tools(source);
    return time_resume_of(execute(&options), options);
}

enum {
    FORK_FLOOR = 0,
    TRIVIAL = 4,
    SMALL_RESUME = 12,
    LARGE_RESUME
};

static struct workload {
    const char *name;
    double (*time)(long argument);
    long argument;
    unsigned per_round;
    struct buf samples;
} workloads[] = {
    [FORK_FLOOR] = { "floor: fork, seccomp, evaluate", time_floor, FLOOR_FORK, 300 },
    { "floor: the same, forked ahead", time_floor, FLOOR_FORKED_AHEAD, 100 },
    { "floor: socket round trip", time_floor, FLOOR_ROUND_TRIP, 100 },
    { "floor: parse and sum 10,000 rows", time_floor, FLOOR_ROWS, 10 },
    [TRIVIAL] = { "trivial run, back to back", time_trivial, 0, 300 },
    { "trivial run, 2 ms apart", time_trivial, 2000, 100 },
    { "200 host calls", time_calls, false, 20 },
    { "200 host calls, stored", time_calls, true, 2 },
    { "10,000 rows in", time_rows, 0, 10 },
    { "pause + resume, reusable token", time_pause, false, 100 },
    { "pause + resume, stored", time_pause, true, 20 },
    { "resume after 100 calls", time_resume, 100, 10 },
    [SMALL_RESUME] = { "resume after 1,000 calls", time_resume, SMALL_LEDGER, 3 },
    [LARGE_RESUME] = { "resume after 10,000 calls", time_resume, LARGE_LEDGER, 1 },
};

static void start_floor(const char *folder)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/cordon-bench-floor", folder);
    int pair[2];
    posix_spawn_file_actions_t files;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
        posix_spawn_file_actions_init(&files) ||
        posix_spawn_file_actions_adddup2(&files, pair[1], STDIN_FILENO) ||
        posix_spawn_file_actions_adddup2(&files, pair[1], STDOUT_FILENO) ||
        posix_spawn(&(pid_t){ 0 }, path.data, &files, NULL, (char *[]){ path.data, NULL },
                    (char *[]){ NULL }))
        errx(1, "cannot start %s", path.data);
    close(pair[1]);
    floor_fd = pair[0];
}

static double median(size_t workload)
{
    return samples_percentile(&workloads[workload].samples, 50);
}

static bool meets(const char *name, double figure, double target, const char *unit)
{
    printf("%-50s %7.2f%s, target %g%s: %s\n", name, figure, unit, target, unit,
           figure <= target ? "met" : "MISSED");
    return figure <= target;
}

static bool report(void)
{
    printf("%-36s %10s %10s %8s\n", "", "median ms", "p99 ms", "samples");
    for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
        printf("%-36s %10.3f %10.3f %8zu\n", workloads[i].name, median(i),
               samples_percentile(&workloads[i].samples, 99),
               buf_count(&workloads[i].samples, double));
    puts("");

    bool met = meets("trivial run / fork floor", median(TRIVIAL) / median(FORK_FLOOR), 1.3, "x");
    met &= meets("resume time per call, at 10,000 / at 1,000",
                 median(LARGE_RESUME) / LARGE_LEDGER / (median(SMALL_RESUME) / SMALL_LEDGER), 1.3,
                 "x");
    usleep(100 * 1000);
    size_t count;
    double pss_kib = waiting_worker_pss_kib(&count);
    if (pss_kib < 0)
        puts("PSS was not measured: only root can read a jailed worker's memory map");
    return (pss_kib < 0 || meets("PSS of a waiting worker", pss_kib / 1024, 2, " MiB")) && met;
}

int main(int argc, char **argv)
{
    const char *folder = dirname(argv[0]);
    auto_buf struct buf store_path = { 0 };
    buf_printf(&store_path, "%s/bench.db", folder);
    unlink(store_path.data);
    struct cordon_error error;
    if (cordon_runtime_new(NULL, &runtime, &error) < 0 ||
        cordon_store_open(store_path.data, &store, &error) < 0)
        errx(1, "%s", error.message);
    start_floor(folder);
    rows = rows_json();

    /* In turns, so that a slow minute on the machine falls on floors and runs alike. */
    for (int round = 0; round < ROUNDS; round++)
        for (struct workload *w = workloads; w < workloads + ARRAY_LEN(workloads); w++)
            for (unsigned i = 0; i < w->per_round; i++)
                samples_add(&w->samples, w->time(w->argument));

    bool met = report();
    cordon_runtime_free(runtime);
    cordon_store_close(store);
    return met ? 0 : 1;
}
