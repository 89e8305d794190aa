/*
 * The commands and URLs of a tools file. Anything that this reader does not know is an error: a
 * misspelt "approval" must not pass.
 */
#include "base/helpers.h"
#include "base/json.h"
#include "tools/endpoint.h"
#include "tools/parser.h"

struct tool_fields {
    struct field command, tenants, description, url, headers, timeout;
    struct field input_schema, arguments_schema, output_schema;
    bool needs_approval, is_idempotent, is_sync;
};

static const struct member members[] = {
    { "command", FIELD_AT(struct tool_fields, command) },
    { "approval", FLAG_AT(struct tool_fields, needs_approval) },
    { "idempotent", FLAG_AT(struct tool_fields, is_idempotent) },
    { "sync", FLAG_AT(struct tool_fields, is_sync) },
    { "description", FIELD_AT(struct tool_fields, description) },
    { "inputSchema", FIELD_AT(struct tool_fields, input_schema) },
    { "argumentsSchema", FIELD_AT(struct tool_fields, arguments_schema) },
    { "outputSchema", FIELD_AT(struct tool_fields, output_schema) },
    { "tenants", FIELD_AT(struct tool_fields, tenants) },
    { "url", FIELD_AT(struct tool_fields, url) },
    { "headers", FIELD_AT(struct tool_fields, headers) },
    { "timeoutSeconds", FIELD_AT(struct tool_fields, timeout) },
    { 0 },
};

/* For the two keys whose null is as good as no key. */
static bool is_given(const struct field *field)
{
    return field_is_set(field) && !span_is(field->json, "null");
}

static int find_program(const struct tools_parser *p, struct tool *tool)
{
    if (!tool->argv)
        return parser_refuse(p, "\"%s\" has no \"command\" and no \"url\"", p->keys[1]);
    if (!tool->endpoint)
        return parser_find_program(p, tool->folder_fd, tool->argv[0], NULL, &tool->program);
    if (helper_fd(HELPER_HTTP, p->err) < 0)
        return parser_refuse(p, "%s", p->err->message);
    tool->program = strdup(helper_path(HELPER_HTTP));
    return tool->program ? 0 : fail_memory(p->err);
}

static int parse_command(const struct field *command, struct tool *tool, struct error *err)
{
    struct buf *words = &tool->command.text;
    int rc = member_read_strings(command, &(struct member){ .max = SIZE_MAX }, words, err);
    if (rc < 0 || !words->len)
        return field_refuse(command, err, "must be a list of strings, like [\"./refund\"]");
    tool->argv = words_finish(&tool->command);
    return tool->argv ? 0 : fail_memory(err);
}

/* Checks the keys that a command shares with a URL, or might seem to. */
static int parse_command_options(const struct tool_fields *given, struct tool *tool,
                                 struct error *err)
{
    if (field_is_set(&given->headers))
        return field_refuse(&given->headers, err, "go only with a \"url\"");
    if (!is_given(&given->timeout))
        return 0;
    return field_number(&given->timeout, 1, MAX_TOOL_TIMEOUT_SECONDS, &tool->timeout_seconds, err);
}

static int parse_endpoint(const struct tools_parser *p, struct tool *tool)
{
    if (tool->argv)
        return parser_refuse(p, "\"%s\" has both a \"command\" and a \"url\"", p->keys[1]);
    int rc = parser_check_endpoint(p, p->entry.json);
    if (rc < 0)
        return rc;

    auto_buf struct buf settings = { 0 };
    json_add_visible(&settings, p->entry.json);
    if (settings.failed)
        return fail_memory(p->err);
    static char *const argv[] = { "cordon-http", NULL };
    tool->argv = argv;
    tool->endpoint = take_pointer(&settings.data);
    return 0;
}

static int parse_schema(const struct field *schema, struct tool *tool, struct span *out,
                        struct error *err)
{
    if (!field_is_set(schema))
        return 0;
    if (!field_is_object(schema))
        return field_refuse(schema, err, "must be a JSON Schema");
    auto_buf struct buf text = { 0 };
    json_add_visible(&text, schema->json);
    *out = tool_keep(tool, buf_span(&text));
    return text.failed ? fail_memory(err) : 0;
}

/* Reads what a model is told about the tool. */
static int parse_declaration(const struct tool_fields *given, struct tool *tool, struct error *err)
{
    struct declared *declared = &tool->declared;
    auto_buf struct buf text = { 0 };
    int rc =
        is_given(&given->description) ? field_text(&given->description, SIZE_MAX, &text, err) : 0;
    if (rc < 0)
        return rc;
    declared->description = tool_keep(tool, buf_span(&text));

    rc = parse_schema(&given->input_schema, tool, &declared->input_schema, err);
    if (rc < 0)
        return rc;
    rc = parse_schema(&given->arguments_schema, tool, &declared->arguments_schema, err);
    if (rc < 0)
        return rc;
    return parse_schema(&given->output_schema, tool, &declared->output_schema, err);
}

static int read_keys(const struct tools_parser *p, struct tool_fields *given)
{
    if (!field_is_object(&p->entry))
        return parser_refuse(p, "\"%s\" must be an object with a \"command\"", p->keys[1]);

    auto_buf struct buf key = { 0 };
    if (!members_find_unknown(&p->entry, members, &key))
        return members_read(&p->entry, members, given, p->err);

    struct tools_parser at_key = *p;
    at_key.keys[2] = buf_span(&key).data;
    return parser_refuse(
        &at_key,
        "unknown key \"%.100s\" in \"%s\"; a tool has command, approval, idempotent, "
        "sync, description, inputSchema, argumentsSchema, outputSchema, tenants, url, headers and "
        "timeoutSeconds",
        at_key.keys[2], p->keys[1]);
}

static int parse_settings(const struct tools_parser *p, struct cordon_function *function)
{
    struct tool *tool = function->data;
    struct tool_fields given = { 0 };
    int rc = read_keys(p, &given);
    if (rc == 0 && field_is_set(&given.command))
        rc = parse_command(&given.command, tool, p->err);
    if (rc == 0)
        rc = parse_declaration(&given, tool, p->err);
    if (rc < 0)
        return rc;
    tool->tenants.is_given = field_is_set(&given.tenants);
    if (member_read_strings(&given.tenants, &(struct member){ .max = SIZE_MAX },
                            &tool->tenants.names, p->err) < 0)
        return field_refuse(&given.tenants, p->err, "must be a list of names");

    function->flags = (given.needs_approval ? CORDON_APPROVAL : 0u) |
                      (given.is_idempotent ? CORDON_IDEMPOTENT : 0u) |
                      (given.is_sync ? CORDON_SYNC : 0u);
    struct cordon_error error;
    if (cordon_functions_check(function, 1, &error) < 0)
        return parser_refuse(p, "%s", error.message);

    if (field_is_set(&given.url))
        return parse_endpoint(p, tool);
    return parse_command_options(&given, tool, p->err);
}

/* ERR_UNSUPPORTED if its settings are sound, but its schema cannot be enforced. */
static int parse_tool(struct tools_parser p, struct cordon_function *function)
{
    struct entry_dialect dialect = { { .null_is_value = true, .refuse = parser_refuse_member },
                                     &p };
    p.entry.dialect = &dialect.dialect;
    int rc = parse_settings(&p, function);
    if (rc < 0)
        return rc;

    const struct declared *declared = &((struct tool *)function->data)->declared;
    p.keys[2] = declared->input_schema.len ? "inputSchema" : "argumentsSchema";
    if (declared->input_schema.len && declared->arguments_schema.len)
        return parser_refuse(&p, "\"%s\" has both an inputSchema and an argumentsSchema",
                             function->name);
    rc = tool_finish(function, NULL, p.err);
    if (rc != ERR_INVALID)
        return rc;
    parser_refuse(&p, "\"%s\" is left out: in \"%s\": %s", function->name, p.keys[2],
                  p.err->message);
    return ERR_UNSUPPORTED;
}

int parse_tools(struct tools_parser *p, const struct field *by_name)
{
    struct tools *tools = p->tools;
    if (!field_is_object(by_name))
        return parser_refuse(
            p, "\"tools\" must be an object, like {\"tools\": {\"orders.list\": {…}}}");

    auto_buf struct buf name = { 0 };
    for (struct field rest = *by_name; field_next_member(&rest, &name, &p->entry);) {
        struct cordon_function *function = tools_add(tools, buf_span(&name));
        if (!function)
            return fail_memory(p->err);
        p->keys[1] = function->name;
        int rc = parse_tool(*p, function);
        if (rc == ERR_UNSUPPORTED) {
            tools_warn(tools, p->err->message);
            tools_drop_last(tools);
        } else if (rc < 0) {
            return rc;
        }
    }
    if (name.failed)
        return fail_memory(p->err);

    p->keys[1] = NULL;
    struct cordon_error error;
    if (cordon_functions_check(tools->functions, tools->count, &error) < 0)
        return parser_refuse(p, "%s", error.message);

    p->keys[2] = "command";
    for (size_t i = 0; i < tools->count; i++) {
        p->keys[1] = tools->functions[i].name;
        int rc = find_program(p, tools->functions[i].data);
        if (rc < 0)
            return rc;
    }
    return 0;
}
