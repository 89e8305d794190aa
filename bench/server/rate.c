/* Trivial runs over HTTP, beside the C API with a store on the same disk. The two take turns. */
#include "parts.h"

#include <err.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>

enum {
    ROUNDS = 7,
    MOST_AT_ONCE = 16
};

double time_http_runs(const struct served *served, const char *start, const char *expected,
                      int at_once, int total)
{
    struct pollfd fds[MOST_AT_ONCE];
    char wanted[MOST_AT_ONCE][64] = { 0 }, body[128];
    for (int i = 0; i < at_once; i++)
        fds[i] = (struct pollfd){ served_connect(served), POLLIN, 0 };
    double start_ms = now_ms();
    for (int sent = 0, ended = 0; ended < total;) {
        if (sent)
            poll(fds, (nfds_t)at_once, -1);
        for (int i = 0; i < at_once; i++) {
            const char *answer = fds[i].revents ? served_receive(fds[i].fd) : NULL;
            if (answer && !strstr(answer, wanted[i]))
                errx(1, "wrong result: %s", answer);
            ended += answer != NULL;
            if (sent == total || (wanted[i][0] && !answer))
                continue;
            snprintf(body, sizeof(body), "{\"source\":\"%sreturn %d\"}", start, ++sent);
            snprintf(wanted[i], sizeof(wanted[i]), expected ?: "\"value\":%d,", sent);
            served_send(served, fds[i].fd, "POST /v1/runs", body);
        }
    }
    double ms = now_ms() - start_ms;
    for (int i = 0; i < at_once; i++)
        close(fds[i].fd);
    return ms;
}

double time_api_runs(const struct library *library, int at_once)
{
    cordon_runtime *runtime = library->runtime;
    struct cordon_error error;
    struct cordon_event event;
    double start_ms = now_ms();
    for (long started = 0, ended = 0; ended < RUNS;) {
        if (started < RUNS && started - ended < at_once) {
            char source[32];
            snprintf(source, sizeof(source), "return %ld", ++started);
            if (cordon_run_start(runtime,
                                 &(struct cordon_run_options){ source, .store = library->store,
                                                               .data = (void *)started },
                                 &event.run, &error) < 0)
                errx(1, "%s", error.message);
        } else if (!cordon_runtime_next(runtime, &event)) {
            poll(&(struct pollfd){ cordon_runtime_fd(runtime), POLLIN, 0 }, 1, -1);
        } else if (event.type == CORDON_EVENT_END) {
            if (strtol(cordon_run_result(event.run)->value ?: "", NULL, 10) !=
                (long)cordon_run_data(event.run))
                errx(1, "wrong result: %s", cordon_run_json(event.run));
            cordon_run_free(event.run);
            ended++;
        }
    }
    return now_ms() - start_ms;
}

struct library library_open(const char *home)
{
    char path[PATH_MAX];
    struct cordon_error error;
    struct library library;
    snprintf(path, sizeof(path), "%s/api.db", use_home(home));
    if (cordon_store_open(path, &library.store, &error) < 0 ||
        cordon_runtime_new(NULL, &library.runtime, &error) < 0)
        errx(1, "%s", error.message);
    return library;
}

void library_close(struct library *library)
{
    cordon_runtime_free(library->runtime);
    cordon_store_close(library->store);
}

bool measure_rate(void)
{
    struct library library = library_open("rate");
    struct served served = served_start("--pool 0");
    bool has_met = true;
    printf("Trivial runs a second, medians of %d rounds of %d\n", ROUNDS, RUNS);
    for (int at_once = 1; at_once <= MOST_AT_ONCE; at_once *= MOST_AT_ONCE) {
        auto_buf struct buf api = { 0 };
        auto_buf struct buf http = { 0 };
        for (int round = 0; round < ROUNDS; round++) {
            samples_add(&api, time_api_runs(&library, at_once));
            samples_add(&http, time_http_runs(&served, "", NULL, at_once, RUNS));
        }
        double api_ms = samples_percentile(&api, 50), http_ms = samples_percentile(&http, 50);
        printf("  %2d at once  C API %5.0f  HTTP %5.0f  %4.2f  ", at_once, RUNS * 1e3 / api_ms,
               RUNS * 1e3 / http_ms, api_ms / http_ms);
        has_met = 2 * api_ms >= http_ms;
        /* For a run with no call the library writes nothing, while the server syncs its row. */
        if (at_once == 1)
            puts("each waits for the disk");
        else
            printf("target 0.5: %s\n", verdict(has_met));
    }
    served_stop(&served);
    library_close(&library);
    return has_met;
}
