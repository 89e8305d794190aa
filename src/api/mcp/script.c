/* run_script. A script is a run like any other, with the same quotas, timeline and inbox. */
#include "api/mcp/plain.h"
#include "api/mcp/tools.h"
#include "base/json.h"
#include "service/runs/runs.h"

#include <jansson.h>

struct script_operation {
    struct operation operation;
    struct run_watch watch;
    enum run_state state;
    struct buf outcome, calls; /* Once it has ended, as its row has them. */
    struct buf logs;           /* Lines of text. */
};

static void script_free(struct script_operation *script)
{
    run_watch_end(&script->watch);
    buf_free(&script->outcome);
    buf_free(&script->calls);
    buf_free(&script->logs);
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

static void count_call(json_t *counts, const struct field *call)
{
    auto_buf struct buf name = { 0 };
    struct error ignored;
    if (field_text(MEMBER(call, "hostFunctionName"), SIZE_MAX, &name, &ignored) < 0 || !name.len)
        return;
    json_int_t count = json_integer_value(json_object_get(counts, name.data));
    json_object_set_new(counts, name.data, json_integer(count + 1));
}

/* How often each function was called, among the calls whose member has this value. */
static bool add_counts(struct buf *out, const char *key, struct span calls, const char *member,
                       const char *value)
{
    json_auto_t *counts = json_object();
    for (struct field rest = { calls }, call; field_next_item(&rest, &call);)
        if (span_is(field_of(&call, member).json, value))
            count_call(counts, &call);

    auto_free char *text = json_object_size(counts) ? json_dumps(counts, JSON_COMPACT) : NULL;
    json_add_raw_member(out, key, span_of(text));
    return text;
}

static void show(const struct script_operation *script, struct tool_result *out)
{
    struct field outcome = { buf_span(&script->outcome) };
    auto_buf struct buf json = { .failed = script->outcome.failed || script->logs.failed };
    buf_printf(&json, "{\"status\":\"%s\"", run_state_name(script->state));
    add_part(&json, field_of(&outcome, "value").json, "value", "valueText");
    add_part(&json, field_of(&outcome, "error").json, "error", "errorText");
    out->is_error = script->state == RUN_STATE_FAILED;
    /* Or a model would mend its program and run all of it again. */
    if (out->is_error)
        add_counts(&json, "callsMade", buf_span(&script->calls), "started", "true");
    if (add_counts(&json, "callsCancelled", buf_span(&script->calls), "status", "\"cancelled\"") &&
        !out->is_error)
        json_add_text_member(&json, "warning", "The program no longer waited for those calls.");
    if (script->logs.len)
        add_clipped_member(&json, "console", buf_span(&script->logs));
    json_add_raw_member(&json, "consoleWasCut", field_of(&outcome, "logsTruncated").json);
    buf_add_char(&json, '}');
    result_add_buf(out, &json);
}

static bool read_row(const struct run_row *row, void *data)
{
    struct script_operation *script = data;
    script->state = row->state;
    if (!run_state_has_ended(row->state))
        return false;
    buf_add_span(&script->outcome, row->outcome);
    buf_add_span(&script->calls, row->calls);
    return true;
}

static bool read_log(const struct run_event *event, void *data)
{
    struct script_operation *script = data;
    struct error ignored;
    field_text(MEMBER(&(struct field){ event->json }, "text"), SIZE_MAX, &script->logs, &ignored);
    buf_add_char(&script->logs, '\n');
    return true;
}

static int await_change(struct mcp_call *call, struct script_operation *script)
{
    int rc = mcp_wait(call, script->watch.fd);
    if (rc < 0)
        return rc;
    return run_watch_clear(&script->watch, &call->err);
}

static int step(struct mcp_call *call, struct operation *operation, bool is_first,
                struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    struct script_operation *script = (struct script_operation *)operation;
    int rc = is_first ? 0 : await_change(call, script);
    if (rc < 0)
        return rc;

    struct run_reader reader = { read_row, read_log, .data = script };
    rc = runs_read(client->service, client->caller, &script->watch, &reader, &call->err);
    if (rc < 0 || !run_state_has_ended(script->state))
        return rc;
    show(script, out);
    return 1;
}

static int follow(struct mcp_call *call, struct script_operation *script, bool is_poll,
                  struct tool_result *out)
{
    script->operation = (struct operation){ .run = script->watch.id, .step = step };
    COPY_TEXT(script->operation.handle, script->watch.id);
    return operation_follow(call, &script->operation, is_poll, out);
}

/* A handle is of use only once its run is stored. */
static int follow_new(struct mcp_call *call, struct script_operation *script,
                      struct tool_result *out)
{
    int rc;
    do
        rc = step(call, &script->operation, false, out);
    while (rc == ERR_NOT_FOUND);
    return rc == 0 ? follow(call, script, false, out) : MIN(rc, 0);
}

/* Nobody has its handle, so it must not be approved and go on unseen. */
static void abandon(const struct mcp_client *client, const struct script_operation *script)
{
    struct error ignored;
    runs_abandon(client->service, client->caller, &script->watch, &ignored);
}

static int submit(struct mcp_call *call, const struct field *arguments, struct run_watch *watch)
{
    static const struct member members[] = {
        { "source", TEXT_AT(struct run_spec, source, MAX_RUN_SOURCE_BYTES), .is_required = true },
        { 0 },
    };
    const struct mcp_client *client = &call->client;
    struct run_submission submission = { RUN_SPEC_DEFAULTS, .is_awaited = true };
    int rc = members_read_known(arguments, members, &submission.spec, &call->err);
    submission.spec.limits = client->limits;
    /* The operator's own need no record for a tenant to read. */
    submission.is_stored_only_if_it_calls = caller_may(client->caller, MAY_OPERATE);
    if (rc == 0)
        rc = runs_submit(client->service, client->caller, &submission, watch, &call->err);
    run_spec_free(&submission.spec);
    return rc;
}

int tool_run_script(struct mcp_call *call, const struct field *arguments, struct tool_result *out)
{
    auto_with(script_free) struct script_operation script = { 0 };
    int rc = submit(call, arguments, &script.watch);
    if (rc < 0)
        return rc;

    rc = follow_new(call, &script, out);
    if (rc < 0)
        abandon(&call->client, &script);
    return rc;
}

int script_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out)
{
    const struct mcp_client *client = &call->client;
    auto_with(script_free) struct script_operation script = { 0 };
    int rc = run_watch_start(&script.watch, handle, &call->err);
    if (rc < 0)
        return rc;

    /* Before any answer is applied to it, it must be this client's. */
    rc = runs_follow(client->service, client->caller, &script.watch, &call->err);
    if (rc < 0)
        return rc;

    rc = follow(call, &script, is_poll, out);
    if (rc < 0 && !is_poll)
        abandon(client, &script);
    return rc;
}
