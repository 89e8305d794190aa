/* What Intl and the web's globals cost: a run that uses none, and one that uses each once. */
#include "cordon.h"
#include "measure.h"

#include <err.h>
#include <libgen.h>
#include <stdio.h>

enum {
    ROUNDS = 100,
    TRIVIAL_PER_ROUND = 100
};

#define MAX_TRIVIAL_RATIO 1.05

static struct use {
    const char *name, *source, *answer;
    struct buf samples;
} uses[] = {
    { "Intl.NumberFormat", "return (1e3).toLocaleString('de')", "\"1.000\"" },
    { "Intl.DateTimeFormat",
      "return new Date(0).toLocaleTimeString('de', {timeZone: 'Asia/Tokyo'})", "\"09:00:00\"" },
    { "Intl.Collator", "return 'z'.localeCompare('ä', 'sv')", "-1" },
    { "URL", "return new URL('https://example.com/a?b=c').searchParams.get('b')", "\"c\"" },
    { "TextEncoder", "return new TextEncoder().encode('ä').length", "2" },
    { "structuredClone", "return structuredClone([1])", "[1]" },
    { "Iterator helpers", "return [1, 2].values().drop(1).toArray()", "[2]" },
};

static double time_run(cordon_runtime *runtime, const char *source, const char *answer)
{
    cordon_run *run;
    struct cordon_error error;
    double start = now_ms();
    if (cordon_execute(runtime, &(struct cordon_run_options){ .source = source }, &run, &error) < 0)
        errx(1, "%s", error.message);
    if (strcmp(cordon_run_result(run)->value ?: "", answer) != 0)
        errx(1, "wrong result: %s", cordon_run_json(run));
    cordon_run_free(run);
    return now_ms() - start;
}

static cordon_runtime *start_runtime(const char *folder, const char *worker)
{
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/%s", folder, worker);
    cordon_runtime *runtime;
    struct cordon_error error;
    if (cordon_runtime_new(&(struct cordon_runtime_options){ path.data }, &runtime, &error) < 0)
        errx(1, "%s", error.message);
    return runtime;
}

int main(int argc, char **argv)
{
    const char *folder = dirname(argv[0]);
    struct buf trivial[2] = { 0 };
    for (int round = 0; round < ROUNDS; round++)
        for (int has_globals = 0; has_globals < 2; has_globals++) {
            /* A new zygote each time, because where its memory falls moves the figure by itself. */
            cordon_runtime *runtime =
                start_runtime(folder, has_globals ? "cordon-worker" : "cordon-bench-worker");
            for (int i = 0; i < TRIVIAL_PER_ROUND; i++)
                samples_add(&trivial[has_globals], time_run(runtime, "return 1", "1"));
            for (struct use *use = uses; has_globals && use < uses + ARRAY_LEN(uses); use++)
                samples_add(&use->samples, time_run(runtime, use->source, use->answer));
            cordon_runtime_free(runtime);
        }

    double without = samples_percentile(&trivial[0], 50),
           with = samples_percentile(&trivial[1], 50);
    for (struct use *use = uses; use < uses + ARRAY_LEN(uses); use++)
        printf("first use of %-22s %7.2f ms more\n", use->name,
               samples_percentile(&use->samples, 50) - with);
    bool is_met = with / without <= MAX_TRIVIAL_RATIO;
    printf("trivial run: %.3f ms, and %.3f without them: %.3fx, target %gx: %s\n", with, without,
           with / without, MAX_TRIVIAL_RATIO, is_met ? "met" : "MISSED");
    return is_met ? 0 : 1;
}
