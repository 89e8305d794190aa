/* One tenant's trivial runs, while other tenants do their worst within their quotas. */
#include "api/stream.h"
#include "base/locate.h"
#include "base/process.h"
#include "parts.h"

#include <err.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum {
    ROUNDS = 5,
    SAMPLES_IN_ROUND = 500,
    PAUSE_US = 2000,
    WARM_UP_US = 300000,
    LOOPING_RUNS = 16,
    READERS = 64,
    STREAMING_TENANTS = 8,
    MIN_STREAMS = 5000,
    MAX_SLOWDOWN = 3,
    MAX_MIB = 256
};

#define TOOLS                                                                                      \
    "{\"tools\": {\"work\": {\"command\": [\"true\"]},"                                            \
    " \"pay\": {\"command\": [\"true\"], \"approval\": true}}}"
#define LIMITS "\"limits\":{\"maxBridgeRequests\":10000,\"timeoutMs\":300000"
#define LOOPING_RUN "{\"source\":\"for (;;) await work()\",\"wait\":false," LIMITS "}}"
/* Nearly the largest ledger that a server allows: 8 MB of calls, and 20 MB to be approved. */
#define LARGE_RUN                                                                                  \
    "{\"source\":\"for (let i = 0; i < 2000; i++) await work('x'.repeat(4000));"                   \
    " await Promise.all(Array.from({length: 20}, (_, i) => pay(i, 'x'.repeat(1e6))))\"," LIMITS    \
    ",\"memoryLimitBytes\":268435456}}"

struct run_path {
    char text[128];
};

struct contest {
    struct served victim, hog, streamers[STREAMING_TENANTS];
    int victim_fd, hog_fd;
    struct run_path large_run, looping_runs[LOOPING_RUNS], paused_runs[STREAMING_TENANTS];
    pid_t reader;
    struct buf streams; /* Of descriptors. */
    size_t stream_count;
    off_t max_log_bytes;
};

static struct run_path start_run(const struct served *served, int fd, const char *body)
{
    struct run_path path;
    const char *id = served_ask(served, fd, "POST /v1/runs?view=brief", body, "\"id\":\"");
    snprintf(path.text, sizeof(path.text), "/v1/runs/%.*s", (int)strcspn(id, "\""), id);
    return path;
}

static void ask_about(const struct served *served, int fd, const char *method,
                      const struct run_path *run, const char *tail)
{
    char request[256];
    snprintf(request, sizeof(request), "%s %s%s", method, run->text, tail);
    served_send(served, fd, request, "");
}

static void begin_calls(struct contest *contest)
{
    for (size_t i = 0; i < LOOPING_RUNS; i++)
        contest->looping_runs[i] = start_run(&contest->hog, contest->hog_fd, LOOPING_RUN);
}

static void end_calls(struct contest *contest)
{
    for (size_t i = 0; i < LOOPING_RUNS; i++) {
        ask_about(&contest->hog, contest->hog_fd, "POST", &contest->looping_runs[i], "/cancel");
        if (!strstr(served_receive(contest->hog_fd), "RUN_ABORTED"))
            errx(1, "a run that was to keep making calls had ended");
    }
}

/* Each connection has its next request on the way, for the run, its events or its approvals. */
static void read_for_ever(const struct contest *contest)
{
    struct pollfd fds[READERS];
    const struct run_path approvals = { "/v1/approvals" };
    for (size_t i = 0; i < READERS; i++) {
        fds[i] = (struct pollfd){ served_connect(&contest->hog), POLLIN, 0 };
        const struct run_path *path = i % 3 == 2 ? &approvals : &contest->large_run;
        for (int ahead = 0; ahead < 50; ahead++)
            ask_about(&contest->hog, fds[i].fd, "GET", path, i % 3 == 1 ? "/events" : "");
    }
    while (poll(fds, READERS, -1) > 0)
        for (size_t i = 0; i < READERS; i++)
            if (fds[i].revents && recv(fds[i].fd, NULL, 1 << 20, MSG_TRUNC) <= 0)
                errx(1, "the server has closed a reader's connection");
}

static void begin_reads(struct contest *contest)
{
    contest->reader = fork();
    if (contest->reader < 0)
        err(1, "cannot fork");
    if (contest->reader)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    read_for_ever(contest);
    _exit(1);
}

static void end_reads(struct contest *contest)
{
    kill(contest->reader, SIGKILL);
    if (process_wait(contest->reader) != 128 + SIGKILL)
        errx(1, "the reader had ended");
}

/* False once the tenant has all that it is allowed. */
static bool open_stream(struct contest *contest, size_t tenant)
{
    char head[1024];
    int fd = served_connect(&contest->streamers[tenant]);
    ask_about(&contest->streamers[tenant], fd, "GET", &contest->paused_runs[tenant],
              "/events?follow=true");
    ssize_t count = read(fd, head, sizeof(head));
    bool is_open = count > 0 && span_starts((struct span){ head, (size_t)count }, "HTTP/1.1 200");
    if (is_open)
        buf_add(&contest->streams, &fd, sizeof(fd));
    else
        close(fd);
    return is_open;
}

/* Returns as their heartbeats begin, since that is when idle streams cost the most. */
static void begin_streams(struct contest *contest)
{
    double heartbeat_ms = now_ms() + (double)HEARTBEAT_US / 1000;
    for (size_t tenant = 0; tenant < STREAMING_TENANTS; tenant++)
        while (open_stream(contest, tenant))
            ;
    contest->stream_count = buf_count(&contest->streams, int);
    auto_close int fd = served_connect(&contest->victim);
    served_ask(&contest->victim, fd, "GET /healthz", "", "ok");
    while (now_ms() < heartbeat_ms)
        usleep(10000);
}

static void end_streams(struct contest *contest)
{
    buf_each(&contest->streams, const int, fd)
        close(*fd);
    buf_free(&contest->streams);
}

static void await_no_streams(const struct contest *contest)
{
    const char *metric = "\ncordon_streams ";
    while (*served_ask(&contest->victim, contest->victim_fd, "GET /metrics", "", metric) != '0')
        usleep(10000);
}

/* One figure of each kind for each round. */
struct latencies {
    struct buf p50s, p99s;
};

static void latencies_free(struct latencies *latencies)
{
    buf_free(&latencies->p50s);
    buf_free(&latencies->p99s);
}

static void sample(struct contest *contest, struct latencies *latencies)
{
    auto_buf struct buf samples = { 0 };
    char log[PATH_MAX];
    struct stat info;
    snprintf(log, sizeof(log), "%s/cordon.db-wal", setting("CORDON_HOME"));
    usleep(WARM_UP_US);
    for (int i = 0; i < SAMPLES_IN_ROUND; i++) {
        double start_ms = now_ms();
        served_ask(&contest->victim, contest->victim_fd, "POST /v1/runs",
                   "{\"source\":\"return 7\"}", "\"value\":7");
        samples_add(&samples, now_ms() - start_ms);
        if (stat(log, &info) == 0)
            contest->max_log_bytes = MAX(contest->max_log_bytes, info.st_size);
        usleep(PAUSE_US);
    }
    samples_add(&latencies->p50s, samples_percentile(&samples, 50));
    samples_add(&latencies->p99s, samples_percentile(&samples, 99));
}

struct other_load {
    const char *name;
    void (*begin)(struct contest *contest), (*end)(struct contest *contest);
};

/* Idle and loaded rounds take turns, so that both see the same machine. */
static bool measure_load(struct contest *contest, const struct other_load *load)
{
    auto_with(latencies_free) struct latencies idle = { 0 };
    auto_with(latencies_free) struct latencies loaded = { 0 };
    for (int round = 0; round < ROUNDS; round++) {
        sample(contest, &idle);
        load->begin(contest);
        sample(contest, &loaded);
        load->end(contest);
        await_no_streams(contest);
    }

    double idle_p99 = samples_percentile(&idle.p99s, 50);
    double loaded_p99 = samples_percentile(&loaded.p99s, 50);
    double ratio = loaded_p99 / idle_p99;
    printf("  %-28s p50 %.2f to %.2f ms, p99 %.2f to %.2f ms: %.2fx  target %dx: %s\n", load->name,
           samples_percentile(&idle.p50s, 50), samples_percentile(&loaded.p50s, 50), idle_p99,
           loaded_p99, ratio, MAX_SLOWDOWN, verdict(ratio <= MAX_SLOWDOWN));
    return ratio <= MAX_SLOWDOWN;
}

static void set_up(struct contest *contest)
{
    contest->victim = served_start_with_tools(use_home("fairness"), TOOLS);
    contest->victim_fd = served_connect(&contest->victim);
    contest->hog = served_for_tenant(contest->victim, "hog");
    contest->hog_fd = served_connect(&contest->hog);
    contest->large_run = start_run(&contest->hog, contest->hog_fd, LARGE_RUN);
    ask_about(&contest->hog, contest->hog_fd, "GET", &contest->large_run, "?view=brief");
    if (!strstr(served_receive(contest->hog_fd), "\"paused\""))
        errx(1, "the large run has not paused");

    for (size_t i = 0; i < STREAMING_TENANTS; i++) {
        char name[32];
        snprintf(name, sizeof(name), "streamer%zu", i);
        contest->streamers[i] = served_for_tenant(contest->victim, name);
        contest->paused_runs[i] =
            start_run(&contest->streamers[i], contest->hog_fd, "{\"source\":\"await pay()\"}");
    }
}

bool measure_fairness(void)
{
    static const struct other_load loads[] = {
        { "16 runs that call in a loop", begin_calls, end_calls },
        { "64 readers of a 28 MB run", begin_reads, end_reads },
        { "8 tenants' allowed streams", begin_streams, end_streams },
    };
    struct contest contest = { 0 };
    bool has_met = true;
    set_up(&contest);
    printf("A tenant's trivial runs, alone and then beside others' load, medians of %d rounds\n",
           ROUNDS);
    for (size_t i = 0; i < ARRAY_LEN(loads); i++)
        has_met &= measure_load(&contest, &loads[i]);

    double peak_mib = served_mib(&contest.victim, "\nVmHWM:");
    bool is_small = peak_mib < MAX_MIB && contest.stream_count >= MIN_STREAMS;
    printf("  %zu streams open, and the server's peak %.1f MiB  target %d and %d: %s\n",
           contest.stream_count, peak_mib, MIN_STREAMS, MAX_MIB, verdict(is_small));
    printf("  the store's write-ahead log at most %.1f MiB\n",
           (double)contest.max_log_bytes / (1 << 20));
    close(contest.victim_fd);
    close(contest.hog_fd);
    served_stop(&contest.victim);
    return has_met && is_small;
}
