/*
 * The commands and URLs of a tools file. Anything that this reader does not know is an error: a
 * misspelt "approval" must not pass.
 */
#include "base/json.h"
#include "base/locate.h"
#include "base/text.h"
#include "tools/endpoint.h"
#include "tools/parser.h"

#include <errno.h>

static const struct {
    const char *key;
    unsigned flag;
} switches[] = {
    { "approval", CORDON_APPROVAL },
    { "idempotent", CORDON_IDEMPOTENT },
    { "sync", CORDON_SYNC },
};

static int find_program(const struct tools_parser *p, struct tool *tool)
{
    if (tool->endpoint)
        return locate_helper(tool->argv[0], &tool->program, p->err) < 0
                   ? parser_refuse(p, "%s", p->err->message)
                   : 0;
    if (!tool->argv)
        return parser_refuse(p, "\"%s\" has no \"command\" and no \"url\"", p->keys[1]);
    return parser_find_program(p, tool->folder_fd, tool->argv[0], NULL, &tool->program);
}

static int parse_command(const struct tools_parser *p, json_t *command, struct tool *tool)
{
    size_t count = json_array_size(command);
    if (!(tool->argv = calloc(count + 1, sizeof(*tool->argv))))
        return fail(p->err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < MAX(count, 1U); i++)
        if (!(tool->argv[i] = json_string_value(json_array_get(command, i))))
            return parser_refuse(
                p, "\"command\" of \"%s\" must be a list of strings, like [\"./refund\"]",
                p->keys[1]);
    return 0;
}

static int parse_tenants(const struct tools_parser *p, json_t *list, struct tool *tool)
{
    tool->tenants = list;
    return is_list_of_strings(list)
               ? 0
               : parser_refuse(p, "\"tenants\" of \"%s\" must be a list of names", p->keys[1]);
}

/* The keys that a command shares with a URL, or might seem to. */
static int parse_command_options(const struct tools_parser *p, json_t *settings, struct tool *tool)
{
    if (json_object_get(settings, "headers"))
        return parser_refuse(p, "\"headers\" of \"%s\" go only with a \"url\"", p->keys[1]);
    const json_t *timeout = json_object_get(settings, "timeoutSeconds");
    if (!timeout || json_is_null(timeout))
        return 0;
    json_int_t seconds = json_integer_value(timeout);
    if (seconds < 1 || seconds > MAX_TOOL_TIMEOUT_SECONDS)
        return parser_refuse(p, "\"timeoutSeconds\" of \"%s\" must be a whole number from 1 to %d",
                             p->keys[1], MAX_TOOL_TIMEOUT_SECONDS);
    tool->timeout_seconds = (uint64_t)seconds;
    return 0;
}

static int parse_endpoint(const struct tools_parser *p, json_t *settings, struct tool *tool)
{
    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    if (tool->argv)
        return parser_refuse(p, "\"%s\" has both a \"command\" and a \"url\"", p->keys[1]);
    if (endpoint_read(settings, &endpoint, p->err) < 0)
        return parser_refuse(p, "in \"%s\": %s", p->keys[1], p->err->message);
    if (!(tool->endpoint = json_dumps(settings, JSON_COMPACT)) ||
        !(tool->argv = calloc(2, sizeof(*tool->argv))))
        return fail(p->err, -ENOMEM, "out of memory");
    tool->argv[0] = "cordon-http";
    return 0;
}

static int parse_schema(const struct tools_parser *p, json_t *schema, struct tool *tool,
                        struct span *out)
{
    if (!json_is_object(schema))
        return parser_refuse(p, "\"%s\" of \"%s\" must be a JSON Schema", p->keys[2], p->keys[1]);
    /* From the file's own text, in which numbers are exact. */
    auto_buf struct buf text = { 0 };
    json_add_visible(&text, field_of(&p->entry, p->keys[2]).json);
    *out = tool_keep(tool, buf_span(&text));
    return text.failed ? fail(p->err, -ENOMEM, "out of memory") : 0;
}

static int parse_setting(const struct tools_parser *p, json_t *value,
                         struct cordon_function *function)
{
    const char *key = p->keys[2];
    struct tool *tool = function->data;
    struct span *schema = strcmp(key, "inputSchema") == 0       ? &tool->declared.input_schema
                          : strcmp(key, "argumentsSchema") == 0 ? &tool->declared.arguments_schema
                          : strcmp(key, "outputSchema") == 0    ? &tool->declared.output_schema
                                                                : NULL;
    if (schema)
        return parse_schema(p, value, tool, schema);
    if (strcmp(key, "command") == 0)
        return parse_command(p, value, tool);
    if (strcmp(key, "tenants") == 0)
        return parse_tenants(p, value, tool);
    if (text_among(span_of(key), "url headers timeoutSeconds"))
        return 0;
    if (strcmp(key, "description") == 0)
        return json_is_string(value) || json_is_null(value)
                   ? 0
                   : parser_refuse(p, "\"description\" of \"%s\" must be a string", function->name);
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        if (strcmp(key, switches[i].key) != 0)
            continue;
        if (!json_is_boolean(value))
            return parser_refuse(p, "\"%s\" of \"%s\" must be true or false", key, function->name);
        function->flags |= json_is_true(value) ? switches[i].flag : 0;
        return 0;
    }
    return parser_refuse(
        p,
        "unknown key \"%.100s\" in \"%s\"; a tool has command, approval, idempotent, "
        "sync, description, inputSchema, argumentsSchema, outputSchema, tenants, url, headers and "
        "timeoutSeconds",
        key, function->name);
}

/* -ENOTSUP if its settings are sound, but its schema cannot be enforced. */
static int parse_tool(struct tools_parser *p, json_t *settings, struct cordon_function *function)
{
    if (!json_is_object(settings))
        return parser_refuse(p, "\"%s\" must be an object with a \"command\"", function->name);
    json_t *value;
    json_object_foreach(settings, p->keys[2], value) {
        int rc = parse_setting(p, value, function);
        if (rc < 0)
            return rc;
    }
    struct cordon_error error;
    if (cordon_functions_check(function, 1, &error) < 0)
        return parser_refuse(p, "%s", error.message);
    struct tool *tool = function->data;
    struct declared *declared = &tool->declared;
    declared->description = span_of(json_string_value(json_object_get(settings, "description")));
    int rc = json_object_get(settings, "url") ? parse_endpoint(p, settings, tool)
                                              : parse_command_options(p, settings, tool);
    if (rc < 0)
        return rc;
    p->keys[2] = declared->input_schema.len ? "inputSchema" : "argumentsSchema";
    if (declared->input_schema.len && declared->arguments_schema.len)
        return parser_refuse(p, "\"%s\" has both an inputSchema and an argumentsSchema",
                             function->name);
    rc = tool_finish(function, NULL, p->err);
    if (rc != -EINVAL)
        return rc;
    parser_refuse(p, "\"%s\" is left out: in \"%s\": %s", function->name, p->keys[2],
                  p->err->message);
    return -ENOTSUP;
}

int parse_tools(struct tools_parser *p, json_t *by_name, struct tools *tools)
{
    if (!json_is_object(by_name))
        return parser_refuse(
            p, "\"tools\" must be an object, like {\"tools\": {\"orders.list\": {…}}}");
    auto_buf struct buf name = { 0 };
    struct field rest = field_of(&p->scope, p->keys[0]);
    json_t *settings;
    json_object_foreach(by_name, p->keys[1], settings) {
        field_next_member(&rest, &name, &p->entry);
        struct cordon_function *function = tools_add(tools, span_of(p->keys[1]));
        p->keys[2] = NULL;
        int rc =
            function ? parse_tool(p, settings, function) : fail(p->err, -ENOMEM, "out of memory");
        if (rc == -ENOTSUP) {
            tools_warn(tools, p->err->message);
            tools_drop_last(tools);
        } else if (rc < 0) {
            return rc;
        }
    }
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
