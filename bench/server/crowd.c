/* A server with many connections and paused runs, beside one with few. The two take turns. */
#include "parts.h"

#include <stdio.h>

enum {
    FEW_RUNS = 100,
    MANY_RUNS = 10000,
    IDLE_BODY_BYTES = 150000,
    IDLE_CONNECTIONS = 1000,
    PAGES = 2000,
    MAX_MIB = 64
};

/* Two runs of the same thing differ by up to this much. */
#define NOISE 1.1

static struct served start_with_paused(const char *home, int count)
{
    static const char tools[] =
        "{\"tools\": {\"pay\": {\"command\": [\"true\"], \"approval\": true}}}";
    struct served served = served_start_with_tools(use_home(home), tools);
    time_http_runs(&served, "await pay(1); ", "\"status\":\"paused\"", 16, count);
    return served;
}

bool measure_crowd(void)
{
    struct served servers[] = { start_with_paused("few", FEW_RUNS),
                                start_with_paused("many", MANY_RUNS) };
    int idle[IDLE_CONNECTIONS],
        fds[] = { served_connect(&servers[0]), served_connect(&servers[1]) };
    struct buf samples[2] = { 0 };
    /* Each has had a body, so that it has had buffers. */
    auto_buf struct buf body = { 0 };
    buf_printf(&body, "{\"source\":\"return 7\"%*s}", IDLE_BODY_BYTES, "");
    for (size_t i = 0; i < ARRAY_LEN(idle); i++)
        served_ask(&servers[1], idle[i] = served_connect(&servers[1]), "POST /v1/runs", body.data,
                   "completed");
    for (int i = 0; i < 2 * PAGES; i++) {
        double start_ms = now_ms();
        served_ask(&servers[i % 2], fds[i % 2], "GET /v1/approvals", "", "\"count\":20,");
        samples_add(&samples[i % 2], now_ms() - start_ms);
    }
    served_ask(&servers[1], fds[1], "GET /metrics", "", "\ncordon_connections 1001\n");
    served_ask(&servers[1], fds[1], "GET /metrics", "", "\ncordon_approvals_pending 10000\n");
    double few_ms = samples_percentile(&samples[0], 50),
           many_ms = samples_percentile(&samples[1], 50),
           peak_mib = served_mib(&servers[1], "\nVmHWM:");
    printf("With %d idle connections and %d paused runs\n", IDLE_CONNECTIONS, MANY_RUNS);
    printf("  resident %.1f MiB, and at its peak %.1f  target %d: %s\n",
           served_mib(&servers[1], "\nVmRSS:"), peak_mib, MAX_MIB, verdict(peak_mib < MAX_MIB));
    printf("  the inbox's first page %.3f ms, and with %d runs %.3f ms  target %.1fx: %s\n",
           many_ms, FEW_RUNS, few_ms, NOISE, verdict(many_ms <= NOISE * few_ms));
    for (size_t i = 0; i < ARRAY_LEN(idle); i++)
        close(idle[i]);
    for (size_t i = 0; i < ARRAY_LEN(servers); i++) {
        close(fds[i]);
        served_stop(&servers[i]);
        buf_free(&samples[i]);
    }
    return peak_mib < MAX_MIB && many_ms <= NOISE * few_ms;
}
