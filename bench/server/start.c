/* A new sandbox and its first command over HTTP, beside a bare cold boot. The two take turns. */
#include "../sandbox/bare.h"
#include "parts.h"

#include <stdio.h>

enum {
    ROUNDS = 9,
    TARGET = 30
};

static void await_pool(const struct served *served, int fd)
{
    while (*served_ask(served, fd, "GET /metrics", "", "\ncordon_warm_machines ") == '0')
        usleep(100000);
}

static double time_pool(const struct served *served)
{
    char request[128];
    auto_close int fd = served_connect(served);
    await_pool(served, fd);
    sleep(1);

    double start_ms = now_ms();
    snprintf(request, sizeof(request), "POST /v2/sandboxes/sessions/%.*s/cmd", OBJECT_ID_SIZE - 1,
             served_ask(served, fd, "POST /v3/sandboxes", "{\"name\":\"new\"}",
                        "\"currentSessionId\":\""));
    served_ask(served, fd, request, "{\"command\":\"true\",\"wait\":true,\"logs\":true}",
               "\"exitCode\":0");
    double ms = now_ms() - start_ms;

    /* So that the next cold boot has the machine to itself. */
    served_ask(served, fd, "DELETE /v2/sandboxes/new", "", "stopped");
    await_pool(served, fd);
    return ms;
}

bool measure_start(void)
{
    auto_buf struct buf cold = { 0 };
    auto_buf struct buf pooled = { 0 };
    auto_paths struct paths paths;
    struct error error;
    struct image image;
    use_home("start");
    check(paths_open(&paths, &error), &error);
    image = default_image();
    struct served served = served_start("--allow-emulation --pool 1");
    for (int round = 0; round < ROUNDS; round++) {
        struct bare bare;
        samples_add(&pooled, time_pool(&served));
        samples_add(&cold, bare_boot(&bare, &paths, image.digest));
        bare_stop(&bare);
    }
    served_stop(&served);
    double cold_ms = samples_percentile(&cold, 50), pooled_ms = samples_percentile(&pooled, 50);
    printf("Create, and run `true`, medians of %d\n", ROUNDS);
    printf("  bare cold boot %.0f ms  from the pool %.1f ms  %.1fx  target %dx: %s\n", cold_ms,
           pooled_ms, cold_ms / pooled_ms, TARGET, verdict(cold_ms >= TARGET * pooled_ms));
    return cold_ms >= TARGET * pooled_ms;
}
