/* run_script. */
#include "base/json.h"
#include "base/text.h"
#include "mcp/tools.h"
#include "store/served_runs.h"

#include <errno.h>
#include <stdio.h>

struct script {
    struct job job;
    struct run_report report;
};

static void script_free(struct script *script)
{
    buf_free(&script->report.outcome);
    buf_free(&script->report.logs);
}

static bool has_ended(const struct run_report *report)
{
    return text_among(span_of(report->state), "completed failed");
}

static void add_clipped_member(struct buf *out, const char *key, struct span text)
{
    auto_with(clip_free) struct clip clip = { 0 };
    auto_buf struct buf shown = { 0 };
    clip_add(&clip, text);
    clip_show(&clip, &shown);
    json_add_span_member(out, key, buf_span(&shown));
    out->failed |= shown.failed;
}

/* A long one becomes text, since it is no JSON without its middle. */
static void add_part(struct buf *out, const struct field *outcome, const char *key,
                     const char *cut_key)
{
    struct span json = field_of(outcome, key).json;
    if (json.len <= MAX_SHOWN_BYTES)
        json_add_raw_member(out, key, json);
    else
        add_clipped_member(out, cut_key, json);
}

static int show(const struct run_report *report, struct tool_result *out)
{
    struct field outcome = { buf_span(&report->outcome) };
    auto_buf struct buf json = { .failed = report->outcome.failed || report->logs.failed };
    buf_printf(&json, "{\"status\":\"%s\"", report->state);
    add_part(&json, &outcome, "value", "valueText");
    add_part(&json, &outcome, "error", "errorText");
    if (report->logs.len)
        add_clipped_member(&json, "console", buf_span(&report->logs));
    json_add_raw_member(&json, "consoleWasCut", field_of(&outcome, "logsTruncated").json);
    buf_add_char(&json, '}');
    result_add_buf(out, &json);
    out->is_error = strcmp(report->state, "failed") == 0;
    return 1;
}

static bool read_row(const struct served_run *row, void *data)
{
    struct run_report *report = data;
    snprintf(report->state, sizeof(report->state), "%.*s", SPAN_ARGS(row->state));
    buf_truncate(&report->outcome, 0);
    buf_add_span(&report->outcome, row->outcome);
    return false;
}

static bool read_log(const struct run_event *event, void *logs)
{
    field_text(MEMBER(&(struct field){ event->json }, "text"), SIZE_MAX, logs,
               &(struct error){ 0 });
    buf_add_char(logs, '\n');
    return true;
}

static int step(struct mcp_call *call, struct job *job, bool is_first, struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    struct run_report *report = &((struct script *)job)->report;
    struct cordon_store *store;
    int rc = (is_first ? 0 : mcp_tick(call) ?: client->host->await_run(call, report->id))
                 ?: client->host->find_store(call, &store)
                 ?: served_runs_find(store, client->tenant, report->id, true, read_row, report, &call->err);
    if (rc < 0 || !has_ended(report))
        return rc;
    return run_events_list(store, report->id, "log", 0, read_log, &report->logs, &call->err)
               ?: show(report, out);
}

static int follow(struct mcp_call *call, struct script *script, bool is_poll,
                  struct tool_result *out)
{
    const char *id = script->report.id;
    script->job = (struct job){ .run = id, .step = step };
    memcpy(script->job.handle, id, OBJECT_ID_SIZE);
    return job_follow(call, &script->job, is_poll, out);
}

int tool_run_script(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    const struct mcp_host *host = call->client.host;
    auto_with(script_free) struct script script = { 0 };
    struct field source = field_of(arguments, "source");
    int rc =
        field_require(&source, &call->err) ?: host->start_run(call, source.json, &script.report);
    if (rc == 0 && has_ended(&script.report))
        show(&script.report, out);
    else if (rc == 0)
        rc = follow(call, &script, false, out);
    /* Nobody has its handle, so it must not be approved and go on unseen. */
    if (rc < 0 && script.report.id[0])
        host->cancel_run(call, script.report.id);
    return rc;
}

int script_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    auto_with(script_free) struct script script = { 0 };
    struct cordon_store *store;
    /* Before any answer is applied to it, it must be this client's. */
    int rc = client->host->find_store(call, &store)
                 ?: served_runs_find(store, client->tenant, handle, false, read_row, &script.report,
                                     &call->err);
    snprintf(script.report.id, sizeof(script.report.id), "%s", handle);
    return rc ?: follow(call, &script, is_poll, out);
}
