/* Trivial runs through `cordon mcp` on stdio, beside the C API with a store. The two take turns. */
#include "base/io.h"
#include "base/locate.h"
#include "base/process.h"
#include "parts.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

enum {
    ROUNDS = 7
};

static double time_mcp_runs(int to_fd, FILE *from)
{
    char line[512], wanted[64];
    double start_ms = now_ms();
    for (int i = 0; i < RUNS; i++) {
        snprintf(line, sizeof(line),
                 "{\"jsonrpc\":\"2.0\",\"id\":%d,\"method\":\"tools/call\",\"params\":{\"name\":"
                 "\"run_script\",\"arguments\":{\"source\":\"return %d\"}}}\n",
                 i, i);
        snprintf(wanted, sizeof(wanted), "value\\\":%d}", i);
        if (io_write(to_fd, span_of(line)) < 0 || !fgets(line, sizeof(line), from) ||
            !strstr(line, wanted))
            errx(1, "wrong result: %s", line);
    }
    return now_ms() - start_ms;
}

bool measure_mcp(void)
{
    auto_free char *program = NULL;
    auto_buf struct buf api = { 0 };
    auto_buf struct buf mcp = { 0 };
    struct library library = library_open("mcp");
    struct error error = { "cannot make a pipe" };
    int to[2] = { -1, -1 }, from[2] = { -1, -1 };
    char *words[] = { "cordon", "mcp", "--no-sandbox", NULL };
    if (pipe2(to, O_CLOEXEC) < 0 || pipe2(from, O_CLOEXEC) < 0 ||
        locate_helper("cordon", &program, &error) < 0)
        errx(1, "%s", error.message);

    int fds[] = { to[0], from[1], STDERR_FILENO };
    struct launch launch = { program, words, environ, fds, ARRAY_LEN(fds), SIGTERM };
    pid_t pid = process_spawn(&launch, &error);
    if (pid < 0)
        errx(1, "%s", error.message);
    close(to[0]);
    close(from[1]);
    FILE *answers = fdopen(from[0], "r");
    for (int round = 0; round < ROUNDS; round++) {
        samples_add(&api, time_api_runs(&library, 1));
        samples_add(&mcp, time_mcp_runs(to[1], answers));
    }
    close(to[1]);
    process_wait(pid);
    fclose(answers);
    library_close(&library);
    double api_ms = samples_percentile(&api, 50) / RUNS,
           mcp_ms = samples_percentile(&mcp, 50) / RUNS;
    bool has_met = mcp_ms < 1.5 * api_ms;
    printf("A trivial run, medians of %d rounds of %d\n  C API %.3f ms  run_script %.3f ms  %.2f  "
           "target 1.5: %s\n",
           ROUNDS, RUNS, api_ms, mcp_ms, mcp_ms / api_ms, verdict(has_met));
    return has_met;
}
