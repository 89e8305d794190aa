/* An application on cordon.h, with the tool of journal.py. front_ends.py describes its lines. */
#include "cordon.h"

#include <err.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SLOW_US = 150000,
    MAX_DECISIONS = 16
};

struct
try {
    const char *id, *ending, *key;
    char receipt[32];
};

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool ends(const struct try *try, const char *ending)
{
    return strcmp(try->ending, ending) == 0;
}

static void note(const struct try *try, const char *event)
{
    FILE *journal = fopen("journal", "ae");
    if (!journal)
        err(1, "journal");
    fprintf(journal, "%s %s %s %s\n", event, try->id, try->receipt, try->key);
    fclose(journal);
}

static void work(struct try *try)
{
    static unsigned try_count;
    char marker[64];
    snprintf(try->receipt, sizeof(try->receipt), "%d.%u", getpid(), ++try_count);
    snprintf(marker, sizeof(marker), "tried/%s", try->id);
    if (mkdir(marker, 0700) < 0)
        try->ending = "succeeds";

    note(try, "begin");
    if (ends(try, "slow before"))
        usleep(SLOW_US);
    if (!ends(try, "refuses"))
        note(try, "effect");
    if (ends(try, "slow after"))
        usleep(SLOW_US);
    note(try, "end");
}

static void pay(cordon_call *call, void *data)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    json_auto_t *arguments = json_loadb(info->arguments, info->arguments_len, 0, NULL);
    const json_t *order = json_array_get(arguments, 0);
    struct try try = { text_at(order, "id"), text_at(order, "ending"), info->idempotency_key };
    if (ends(&try, "never starts")) {
        cordon_call_fail(call, &(struct cordon_failure){ .never_started = true });
        return;
    }

    work(&try);
    char result[64];
    snprintf(result, sizeof(result), "{\"receipt\":\"%s\"}", try.receipt);
    if (ends(&try, "refuses"))
        cordon_call_fail(call, NULL);
    else if (ends(&try, "says it does not know"))
        cordon_call_lost(call, "the till did not answer");
    else if (ends(&try, "unencodable result"))
        cordon_call_return_string(call, "\xff", 1);
    else
        cordon_call_return(call, result, CORDON_NUL_TERMINATED);
}

static struct cordon_resolution resolution_of(const json_t *decision)
{
    struct cordon_resolution resolution = { text_at(decision, "id"), CORDON_APPROVE };
    if (strcmp(text_at(decision, "verb"), "deny") == 0)
        resolution.decision = CORDON_DENY;
    if (strcmp(text_at(decision, "verb"), "resolve") == 0) {
        resolution.decision = CORDON_RESOLVE;
        resolution.value = json_dumps(json_object_get(decision, "value"), 0);
    }
    return resolution;
}

static void attempt(cordon_runtime *runtime, const json_t *request)
{
    static const struct cordon_function functions[] = {
        { "tools.pay", 0, pay },
        { "tools.refund", CORDON_APPROVAL, pay },
        { "tools.reserve", CORDON_IDEMPOTENT, pay },
    };
    const json_t *decisions = json_object_get(request, "decisions");
    size_t count = json_array_size(decisions);
    if (count > MAX_DECISIONS)
        errx(1, "too many decisions");
    struct cordon_resolution resolutions[MAX_DECISIONS];
    for (size_t i = 0; i < count; i++)
        resolutions[i] = resolution_of(json_array_get(decisions, i));

    struct cordon_run_options options = {
        .source = text_at(request, "source"),
        .functions = functions,
        .function_count = sizeof(functions) / sizeof(*functions),
        .continuation = text_at(request, "continuation"),
        .resolutions = resolutions,
        .resolution_count = count,
    };
    struct cordon_error error;
    cordon_run *run;
    if (cordon_execute(runtime, &options, &run, &error) < 0)
        errx(1, "%s", error.message);
    puts(cordon_run_json(run));

    cordon_run_free(run);
    for (size_t i = 0; i < count; i++)
        free((char *)resolutions[i].value);
}

int main(void)
{
    struct cordon_error error;
    cordon_runtime *runtime;
    if (cordon_runtime_new(NULL, &runtime, &error) < 0)
        errx(1, "%s", error.message);
    setlinebuf(stdout);
    puts("{}");

    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
        attempt(runtime, request);
        json_decref(request);
    }
    cordon_runtime_free(runtime);
    return 0;
}
