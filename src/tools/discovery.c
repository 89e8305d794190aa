/*
 * Lists each MCP server's tools, and makes them host functions. Each needs approval, unless the
 * operator's file says otherwise.
 */
#include "base/fields.h"
#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "channel/message.h"
#include "tools/link.h"
#include "tools/parser.h"

#include <fnmatch.h>
#include <jansson.h>

enum {
    MAX_NAME_BYTES = 200,
    MAX_TOOLS = 5000,
    /* The link keeps the deadline. This is for a link that is stuck itself. */
    SLACK_MS = 10000
};

static bool matches_any(const struct name_list *patterns, const char *name)
{
    struct span rest = buf_span(&patterns->names);
    for (const char *pattern; (pattern = strings_next(&rest));)
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

static bool is_wanted(const struct server_guards *guards, const char *name)
{
    if (guards->included_tools.is_given && !matches_any(&guards->included_tools, name))
        return false;
    return !matches_any(&guards->excluded_tools, name);
}

static unsigned flags_for(const struct server_guards *guards, const char *name,
                          const struct field *description)
{
    if (guards->trusts_read_only_hints &&
        span_is(field_of(MEMBER(description, "annotations"), "readOnlyHint").json, "true"))
        return CORDON_IDEMPOTENT;
    return matches_any(&guards->auto_approved_tools, name) ? 0 : CORDON_APPROVAL;
}

static void warn(struct tools *tools, const struct mcp_server *server, const char *start,
                 struct span text)
{
    auto_buf struct buf line = { 0 };
    buf_printf(&line, "MCP server %s: %s", server->name, start);
    text_add_clean(&line, text);
    tools_warn(tools, buf_span(&line).data);
}

/* A plain function's name cannot also be a group's. */
static int claim_name(json_t *taken, const char *name, struct error *err)
{
    auto_free char *group = strndup(name, strcspn(name, "."));
    if (!group || json_object_get(taken, name) || json_object_get(taken, group))
        return fail(err, ERR_INVALID, "the name %s is taken", name);
    return json_object_set(taken, name, json_true()) < 0 ? fail_memory(err) : 0;
}

/* Adds the server's input schema, with the annotation that tells its link of the output's. */
static void add_input_schema(struct buf *out, struct field input, struct span output)
{
    auto_buf struct buf key = { 0 };
    if (!span_starts(input.json, "{"))
        input.json = span_of("{\"type\":\"object\"}");
    buf_add_char(out, '{');
    for (struct field member; field_next_member(&input, &key, &member);) {
        if (span_is(buf_span(&key), WRAPS_RESULT_KEY))
            continue;
        json_add_separator(out);
        json_add_string(out, buf_span(&key));
        buf_add_char(out, ':');
        buf_add_span(out, member.json);
    }
    if (span_starts(output, "{"))
        json_add_raw_member(out, WRAPS_RESULT_KEY,
                            span_of(output_schema_is_wrapper(output) ? "true" : "false"));
    buf_add_char(out, '}');
}

/* The server checks its arguments too, so a keyword that Cordon cannot enforce is left to it. */
static int describe(struct cordon_function *function, const struct field *description,
                    struct error *omission, struct error *err)
{
    struct tool *tool = function->data;
    auto_buf struct buf text = { 0 };
    auto_buf struct buf input = { 0 };
    struct span output = field_of(description, "outputSchema").json;
    field_text(MEMBER(description, "description"), SIZE_MAX, &text, err);
    add_input_schema(&input, field_of(description, "inputSchema"), output);
    if (input.failed)
        return fail_memory(err);
    tool->declared.description = tool_keep(tool, buf_span(&text));
    tool->declared.input_schema = tool_keep(tool, buf_span(&input));
    tool->declared.output_schema = tool_keep(tool, output);
    tool->declared.is_from_mcp = true;

    struct cordon_error error;
    if (cordon_functions_check(function, 1, &error) < 0)
        return fail(err, ERR_INVALID, "%s", error.message);
    int rc = tool_finish(function, omission, err);
    return rc == ERR_INVALID ? fail(err, rc, "its schema cannot be enforced: %s", err->message)
                             : rc;
}

static int add_tool(struct tools *tools, struct mcp_server *server, json_t *taken,
                    const struct field *description, struct error *err)
{
    char remote_name[MAX_NAME_BYTES + 1] = "";
    auto_buf struct buf name = { 0 };
    if (field_copy(MEMBER(description, "name"), remote_name, sizeof(remote_name), err) < 0 ||
        !remote_name[0])
        return fail(err, ERR_INVALID, "a tool is left out: it has no name of up to %d bytes",
                    MAX_NAME_BYTES);
    if (!is_wanted(&server->guards, remote_name))
        return 0;
    add_identifier(&name, span_of(server->name));
    buf_add_char(&name, '.');
    add_identifier(&name, span_of(remote_name));
    struct cordon_function *function = name.failed ? NULL : tools_add(tools, buf_span(&name));
    if (!function)
        return fail_memory(err);
    struct tool *tool = function->data;
    tool->server = server;
    tool->remote_name = tool_keep(tool, span_of(remote_name)).data;
    function->flags = flags_for(&server->guards, remote_name, description);
    struct error omission = { "" };
    int rc = describe(function, description, &omission, err);
    if (rc == 0)
        rc = claim_name(taken, function->name, err);
    if (rc < 0) {
        tools_drop_last(tools);
        return fail(err, rc, "%s is left out: %s", remote_name, err->message);
    }
    if (omission.message[0]) {
        error_format(&omission, 0, "only the server can check all the arguments of %s: %s",
                     remote_name, omission.message);
        warn(tools, server, "", span_of(omission.message));
    }
    return 0;
}

void leave_out_server(struct tools *tools, const struct mcp_server *server, struct span reason)
{
    warn(tools, server, "its tools are left out: ", reason);
    buf_printf(&tools->absent, " %s", server->name);
}

static int read_tools(struct tools *tools, struct mcp_server *server, int fd, json_t *taken,
                      struct error *err)
{
    auto_buf struct buf storage = { 0 };
    struct message message = { LINK_ACCEPTED };
    uint64_t deadline_us =
        monotonic_us() + (server->settings.timeout_seconds * 1000 + SLACK_MS) * 1000;
    while (message.type == LINK_ACCEPTED || message.type == LINK_NOTICE) {
        if (message_receive(fd, MAX_LINK_BYTES, deadline_us, &storage, &message) < 0)
            message = (struct message){ LINK_NOT_STARTED, span_of("its link has ended") };
        if (message.type == LINK_NOTICE)
            warn(tools, server, "", message.body);
    }
    if (message.type != LINK_VALUE) {
        leave_out_server(tools, server, message.body);
        return 0;
    }
    struct field rest = { message.body }, description;
    for (size_t count = 0; field_next_item(&rest, &description); count++) {
        if (count == MAX_TOOLS) {
            error_format(err, 0, "those after its first %d tools are left out", MAX_TOOLS);
            warn(tools, server, "", span_of(err->message));
            break;
        }
        int rc = add_tool(tools, server, taken, &description, err);
        if (rc < 0)
            warn(tools, server, "", span_of(err->message));
        if (rc < 0 && rc != ERR_INVALID)
            return rc;
    }
    return 0;
}

int discover_tools(struct tools *tools, struct error *err)
{
    auto_buf struct buf fds = { 0 };
    json_auto_t *taken = json_object();
    if (!buf_reserve(&fds, tools->server_count * sizeof(int)))
        return fail_memory(err);

    int rc = 0;
    for (size_t i = 0; rc == 0 && i < tools->count; i++)
        rc = claim_name(taken, tools->functions[i].name, err);
    struct link_options options = { .hold_fd = -1, .is_repeatable = true };
    /* All are started before any is waited for. */
    for (size_t i = 0; rc == 0 && i < tools->server_count; i++) {
        int fd = link_connect(&tools->servers[i], NULL, &options, err);
        buf_add(&fds, &fd, sizeof(fd));
        if (fd >= 0)
            message_send(fd, LINK_LIST, span_of(""));
        else
            leave_out_server(tools, &tools->servers[i], span_of(err->message));
    }
    for (size_t i = 0; i < buf_count(&fds, int); i++) {
        auto_close int fd = buf_items(&fds, int)[i];
        if (rc == 0 && fd >= 0)
            rc = read_tools(tools, &tools->servers[i], fd, taken, err);
    }
    return rc;
}
