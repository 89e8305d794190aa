/* `cordon runs`: every tenant's runs, and how a person finds a token that was lost. */
#include "service/runs/runs.h"

#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/action.h"

static const struct flag flags[] = {
    { "--all", NULL, "Also those that have ended or expired", OPTION(all) },
    { "--prune", NULL, "First delete the runs whose tokens have expired", OPTION(prune) },
    { 0 },
};

struct run_printer {
    const struct options *options;
    size_t count;
};

static bool has_expired(const struct run_listing *run)
{
    return run->token && !run_state_has_ended(run->state) && run->row->expires_ms <= wall_ms();
}

static const char *state_of(const struct run_listing *run)
{
    if (has_expired(run))
        return "expired";
    return run->is_cut_off ? "stopped" : run_state_name(run->state);
}

static void print_json(const struct run_listing *run, bool is_first)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '{');
    json_add_text_member(&json, "id", run->id);
    json_add_text_member(&json, "state", state_of(run));
    json_add_span_member(&json, "tenant", run->row->tenant);
    json_add_key(&json, "fileName");
    json_add_string(&json, run->row->file_name);
    json_add_count_member(&json, "updatedAtMs", run->row->updated_ms);
    if (run->token)
        json_add_count_member(&json, "expiresAtMs", run->row->expires_ms);
    json_add_text_member(&json, "continuation", run->token);
    buf_add_char(&json, '}');

    auto_buf struct buf visible = { 0 };
    json_add_visible(&visible, buf_span(&json));
    printf("%s%s", is_first ? "" : ",", buf_span(&visible).data);
}

static void print_line(const struct run_listing *run)
{
    char updated[32];
    struct tm parts;
    time_t seconds = (time_t)(run->row->updated_ms / 1000);
    strftime(updated, sizeof(updated), "%F %T", localtime_r(&seconds, &parts));

    auto_buf struct buf name = { 0 };
    if (run->row->tenant.len)
        buf_printf(&name, "[%.*s %s] ", SPAN_ARGS(run->row->tenant), run->id);
    text_add_visible(&name, run->row->summary, false);
    printf("%s  %-9s  %s  %s\n", run->token ?: "-", state_of(run), updated,
           name.len ? name.data : "-");
}

static void print_run(const struct run_listing *run, void *data)
{
    struct run_printer *printer = data;
    if (!printer->options->all && (run_state_has_ended(run->state) || has_expired(run)))
        return;

    if (printer->options->json)
        print_json(run, !printer->count);
    else
        print_line(run);
    printer->count++;
}

static int prune(struct service *service, struct error *err)
{
    int count = runs_delete_expired(service, cli_caller(), err);
    if (count < 0)
        return count;
    say("cordon: deleted %d expired run%s\n", count, count == 1 ? "" : "s");
    return 0;
}

static int list(struct service *service, struct options *options, struct error *err)
{
    int rc = options->prune ? prune(service, err) : 0;
    if (rc < 0)
        return rc;

    struct run_printer printer = { options };
    if (options->json)
        printf("{\"runs\":[");
    rc = runs_list_all(service, cli_caller(), print_run, &printer, err);
    if (rc < 0)
        return rc;

    if (options->json)
        puts("]}");
    else if (!printer.count)
        say("cordon: no runs%s\n", options->all ? "" : " are waiting");
    return 0;
}

int command_runs(char **words)
{
    static const struct action action = {
        .syntax = { "runs", "[OPTION]...", { flags, json_flags } },
        .run = list,
        .is_only_for_runs = true,
    };
    return action_run(&action, words);
}
