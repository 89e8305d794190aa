/* run_script. */
#include "base/json.h"
#include "base/text.h"
#include "mcp/plain.h"
#include "mcp/tools.h"
#include "store/served_runs.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

struct script {
    struct job job;
    struct run_report report;
};

static void script_free(struct script *script)
{
    buf_free(&script->report.outcome);
    buf_free(&script->report.calls);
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
static void add_part(struct buf *out, struct span json, const char *key, const char *cut_key)
{
    auto_buf struct buf plain = { 0 };
    plain_add(&plain, json);
    out->failed |= plain.failed;
    if (plain.len <= MAX_SHOWN_BYTES)
        json_add_raw_member(out, key, buf_span(&plain));
    else
        add_clipped_member(out, cut_key, buf_span(&plain));
}

/* How often each function was called, among the calls whose member has this value. */
static bool add_counts(struct buf *out, const char *key, struct span calls, const char *member,
                       const char *value)
{
    json_auto_t *counts = json_object();
    auto_buf struct buf name = { 0 };
    for (struct field rest = { calls }, call; field_next_item(&rest, &call); buf_truncate(&name, 0))
        if (span_is(field_of(&call, member).json, value) &&
            field_text(MEMBER(&call, "hostFunctionName"), SIZE_MAX, &name, &(struct error){ 0 }) ==
                0 &&
            name.len)
            json_object_set_new(
                counts, name.data,
                json_integer(json_integer_value(json_object_get(counts, name.data)) + 1));
    auto_free char *text = json_object_size(counts) ? json_dumps(counts, JSON_COMPACT) : NULL;
    json_add_raw_member(out, key, span_of(text));
    return text;
}

static int show(const struct run_report *report, struct tool_result *out)
{
    struct field outcome = { buf_span(&report->outcome) };
    auto_buf struct buf json = { .failed = report->outcome.failed || report->logs.failed };
    buf_printf(&json, "{\"status\":\"%s\"", report->state);
    add_part(&json, field_of(&outcome, "value").json, "value", "valueText");
    add_part(&json, field_of(&outcome, "error").json, "error", "errorText");
    out->is_error = strcmp(report->state, "failed") == 0;
    /* Or a model would mend its program and run all of it again. */
    if (out->is_error)
        add_counts(&json, "callsMade", buf_span(&report->calls), "started", "true");
    if (add_counts(&json, "callsCancelled", buf_span(&report->calls), "status", "\"cancelled\"") &&
        !out->is_error)
        json_add_text_member(&json, "warning", "The program no longer waited for those calls.");
    if (report->logs.len)
        add_clipped_member(&json, "console", buf_span(&report->logs));
    json_add_raw_member(&json, "consoleWasCut", field_of(&outcome, "logsTruncated").json);
    buf_add_char(&json, '}');
    result_add_buf(out, &json);
    return 0;
}

static bool read_row(const struct served_run *row, void *data)
{
    struct run_report *report = data;
    snprintf(report->state, sizeof(report->state), "%.*s", SPAN_ARGS(row->state));
    buf_truncate(&report->outcome, 0);
    buf_add_span(&report->outcome, row->outcome);
    buf_truncate(&report->calls, 0);
    buf_add_span(&report->calls, row->calls);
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
    struct cordon_store *store = NULL;
    int rc = (is_first ? 0 : mcp_tick(call) ?: client->host->await_run(call, report->id))
                 ?: client->host->find_store(call, &store)
                 ?: served_runs_find(store, client->tenant, report->id, true, read_row, report, &call->err);
    if (rc < 0 || !has_ended(report))
        return rc;
    return run_events_list(store, report->id, "log", 0, read_log, &report->logs, &call->err)
               ?: show(report, out) ?: 1;
}

static int follow(struct mcp_call *call, struct script *script, bool is_poll,
                  struct tool_result *out)
{
    const char *id = script->report.id;
    script->job = (struct job){ .run = id, .step = step };
    memcpy(script->job.handle, id, OBJECT_ID_SIZE);
    int rc = job_follow(call, &script->job, is_poll, out);
    /* Nobody has its handle, so it must not be approved and go on unseen. */
    if (rc < 0 && !is_poll)
        call->client.host->cancel_run(call, id);
    return rc;
}

int tool_run_script(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    const struct mcp_host *host = call->client.host;
    auto_with(script_free) struct script script = { 0 };
    struct field source = field_of(arguments, "source");
    int rc =
        field_require(&source, &call->err) ?: host->start_run(call, source.json, &script.report);
    if (rc < 0 && script.report.id[0])
        host->cancel_run(call, script.report.id);
    if (rc < 0)
        return rc;
    return has_ended(&script.report) ? show(&script.report, out)
                                     : follow(call, &script, false, out);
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
    if (rc != 0)
        return rc;

    /* Even a poll that will not wait lets a run go on that was decided before a restart. */
    if (is_poll && !has_ended(&script.report)) {
        rc = client->host->await_run(call, handle);
        if (rc < 0)
            return rc;
    }
    snprintf(script.report.id, sizeof(script.report.id), "%s", handle);
    return follow(call, &script, is_poll, out);
}
