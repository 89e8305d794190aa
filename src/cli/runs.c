/* `cordon runs`: how a person finds a run whose token was never printed, or was lost. */
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/cli.h"
#include "cli/flags.h"

#include <inttypes.h>
#include <stdio.h>

struct listing {
    const char *all, *json, *prune;
    size_t count;
};

static const struct flag flags[] = {
    { "--all", NULL, "Also those that have ended or expired", offsetof(struct listing, all), NULL },
    { "--json", NULL, "Print one JSON object", offsetof(struct listing, json), NULL },
    { "--prune", NULL, "First delete the runs whose tokens have expired",
      offsetof(struct listing, prune), NULL },
    { 0 },
};

static void print_run(const struct cordon_stored_run *run, void *data)
{
    struct listing *listing = data;
    bool ended = strcmp(run->state, "completed") == 0 || strcmp(run->state, "failed") == 0;
    bool expired = !ended && run->expires_at_ms <= (int64_t)wall_ms();
    const char *state = expired ? "expired" : run->state;
    if (!listing->all && (ended || expired))
        return;

    auto_buf struct buf quoted = { 0 };
    auto_buf struct buf name = { 0 };
    if (listing->json) {
        json_add_string(&quoted, span_of(run->file_name));
        json_add_visible(&name, buf_span(&quoted));
        printf("%s{\"id\":\"%s\",\"state\":\"%s\",\"fileName\":%s,\"updatedAtMs\":%" PRId64
               ",\"expiresAtMs\":%" PRId64 ",\"continuation\":\"%s\"}",
               listing->count ? "," : "", run->run_id, state, name.data ?: "null",
               run->updated_at_ms, run->expires_at_ms, run->continuation);
    } else {
        char updated[32];
        struct tm parts;
        strftime(updated, sizeof(updated), "%F %T",
                 localtime_r(&(time_t){ run->updated_at_ms / 1000 }, &parts));
        text_add_visible(&name, span_of(run->file_name), false);
        printf("%s  %-9s  %s  %s\n", run->continuation, state, updated, name.data ?: "-");
    }
    listing->count++;
}

static int list(cordon_store *store, struct listing *listing)
{
    struct cordon_error error;
    if (listing->prune) {
        int count = cordon_store_prune(store, &error);
        if (count < 0)
            return complain(error.message, EXIT_FAILED);
        say("cordon: deleted %d expired run%s\n", count, count == 1 ? "" : "s");
    }
    if (listing->json)
        printf("{\"runs\":[");
    if (cordon_store_list(store, print_run, listing, &error) < 0)
        return complain(error.message, EXIT_FAILED);
    if (listing->json)
        puts("]}");
    else if (!listing->count)
        say("cordon: no runs%s\n", listing->all ? "" : " are waiting");
    return 0;
}

int command_runs(char **words)
{
    static const struct syntax syntax = { "runs", "[OPTION]...", { flags } };
    struct listing listing = { 0 };
    struct error err;
    int rc = flags_parse(&syntax, words, &listing, NULL, &err);
    if (rc != 0)
        return rc == FLAGS_HELPED ? 0 : complain(err.message, EXIT_USAGE);
    cordon_store *store;
    if (home_open_store(&store, &err) < 0)
        return complain(err.message, EXIT_FAILED);
    rc = list(store, &listing);
    cordon_store_close(store);
    return rc;
}
