/* "mcpServers", in the shape that MCP clients' settings have, and with keys of our own. */
#include "base/locate.h"
#include "base/text.h"
#include "tools/endpoint.h"
#include "tools/link.h"
#include "tools/parser.h"

#include <errno.h>

enum kind {
    LOCAL = 1,
    REMOTE = 2,
    EITHER = LOCAL | REMOTE
};

static bool is_string(const json_t *value)
{
    return json_is_string(value);
}

static bool is_boolean(const json_t *value)
{
    return json_is_boolean(value);
}

static bool is_object(const json_t *value)
{
    return json_is_object(value);
}

static bool is_timeout(const json_t *value)
{
    return json_integer_value(value) >= 1 && json_integer_value(value) <= MAX_TOOL_TIMEOUT_SECONDS;
}

static bool is_environment(const json_t *value)
{
    const char *name;
    json_t *text;
    json_object_foreach((json_t *)value, name, text)
        if (!json_is_string(text) || !name[0] || strchr(name, '='))
            return false;
    return json_is_object(value);
}

static const struct setting {
    const char *key;
    enum kind kind;
    bool (*is_valid)(const json_t *value);
    const char *wanted;
    bool has_variables;
} settings[] = {
    { "command", LOCAL, is_string, "a string", true },
    { "args", LOCAL, is_list_of_strings, "a list of strings", true },
    { "env", LOCAL, is_environment, "an object of strings", true },
    { "cwd", LOCAL, is_string, "a string", true },
    { "url", REMOTE, is_string, "a string", true },
    { "headers", REMOTE, is_object, "an object", true },
    { "type", EITHER, is_string, "a string" },
    { "description", EITHER, is_string, "a string" },
    { "disabled", EITHER, is_boolean, "true or false" },
    { "autoApprove", EITHER, is_list_of_strings, "a list of names or patterns" },
    { "trustReadOnlyHints", EITHER, is_boolean, "true or false" },
    { "tenants", EITHER, is_list_of_strings, "a list of names" },
    { "timeoutSeconds", EITHER, is_timeout, "a whole number from 1 to 86400" },
};

/* Other clients' words for those. */
static const char *const synonyms[][2] = {
    { "alwaysAllow", "autoApprove" }, { "httpUrl", "url" },    { "serverUrl", "url" },
    { "timeout", "timeoutSeconds" },  { "transport", "type" }, { "transportType", "type" },
};

static void translate(json_t *server)
{
    const char *name;
    json_t *value = json_object_get(server, "timeout");
    /* Some count it in milliseconds. */
    if (json_integer_value(value) >= 1000)
        json_integer_set(value, json_integer_value(value) / 1000);
    for (size_t i = 0; i < ARRAY_LEN(synonyms); i++)
        if (!json_object_get(server, synonyms[i][1]) &&
            json_object_set(server, synonyms[i][1], json_object_get(server, synonyms[i][0])) == 0)
            json_object_del(server, synonyms[i][0]);
    json_t *variables = json_object_get(server, "env");
    json_object_foreach(variables, name, value) {
        auto_free char *text = json_is_integer(value) || json_is_boolean(value)
                                   ? json_dumps(value, JSON_ENCODE_ANY)
                                   : NULL;
        if (text)
            json_object_set_new(variables, name, json_string(text));
    }
}

void add_identifier(struct buf *out, struct span name)
{
    for (size_t i = 0; i < name.len; i++) {
        char c = ascii_lower(name.data[i]);
        bool is_digit = c >= '0' && c <= '9';
        buf_add_str(out, is_digit && !i ? "_" : "");
        buf_add_char(out,
                     (char)(is_digit || (c >= 'a' && c <= 'z') || c == '$' ? name.data[i] : '_'));
    }
}

/* ${NAME}, ${env:NAME} and ${NAME:-default} */
static int expand_string(const struct tools_parser *p, json_t *value, json_t *secrets)
{
    auto_buf struct buf text = { 0 };
    const char *rest = json_string_value(value);
    for (const char *start, *end; (start = strstr(rest, "${")) && (end = strchr(start, '}'));
         rest = end + 1) {
        buf_add(&text, rest, (size_t)(start - rest));
        start += span_starts(span_of(start), "${env:") ? strlen("${env:") : strlen("${");
        auto_free char *name = strndup(start, (size_t)(end - start));
        if (!name)
            return fail(p->err, -ENOMEM, "out of memory");
        char *fallback = strstr(name, ":-");
        if (fallback)
            *fallback = '\0';
        const char *found = getenv(name);
        if (!found && !fallback)
            return fail(p->err, -ENOENT, "\"%s\" needs the variable %.100s, which is not set",
                        p->keys[2], name);
        if (found && names_a_secret(name))
            json_array_append_new(secrets, json_string(found));
        buf_add_str(&text, fallback && !(found && found[0]) ? fallback + 2 : found);
    }
    buf_add_str(&text, rest);
    return text.failed || json_string_set(value, buf_span(&text).data) < 0
               ? parser_refuse(p, "a variable in \"%s\" of \"%s\" is not UTF-8", p->keys[2],
                               p->keys[1])
               : 0;
}

static int expand(const struct tools_parser *p, json_t *value, json_t *secrets)
{
    const char *key;
    json_t *member;
    int rc = json_is_string(value) ? expand_string(p, value, secrets) : 0;
    for (size_t i = 0; rc == 0 && i < json_array_size(value); i++)
        rc = expand_string(p, json_array_get(value, i), secrets);
    json_object_foreach(value, key, member) {
        if (rc == 0 && json_is_string(member))
            rc = expand_string(p, member, secrets);
        if (json_is_string(member) && names_a_secret(key))
            json_array_append(secrets, member);
    }
    return rc;
}

static int parse_setting(const struct tools_parser *p, json_t *value, enum kind kind,
                         json_t *secrets)
{
    auto_buf struct buf keys = { 0 };
    for (const struct setting *it = settings; it < settings + ARRAY_LEN(settings); it++) {
        if (!(it->kind & kind))
            continue;
        buf_printf(&keys, "%s%s", keys.len ? ", " : "", it->key);
        if (strcmp(it->key, p->keys[2]) != 0)
            continue;
        if (!it->is_valid(value))
            return parser_refuse(p, "\"%s\" of \"%s\" must be %s", it->key, p->keys[1], it->wanted);
        return it->has_variables ? expand(p, value, secrets) : 0;
    }
    return parser_refuse(p, "unknown key \"%.100s\" in \"%s\"; a server with a %s has %s",
                         p->keys[2], p->keys[1], kind == LOCAL ? "command" : "url",
                         buf_span(&keys).data);
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* So that a Cordon among the servers can tell that it is about to start itself again. */
static int mark_descent(json_t *server, const char *identity, struct error *err)
{
    if (!json_object_get(server, "env"))
        json_object_set_new(server, "env", json_object());
    json_t *above = json_sprintf("%s%s", span_of(setting(FILES_ABOVE_VARIABLE)).data, identity);
    return json_object_set_new(json_object_get(server, "env"), FILES_ABOVE_VARIABLE, above) < 0
               ? fail(err, -ENOMEM, "out of memory")
               : 0;
}

static int parse_way(struct tools_parser *p, struct mcp_server *server, enum kind kind)
{
    const char *type = text_at(server->settings, p->keys[2] = "type");
    if (type &&
        !text_among(span_of(type), kind == LOCAL ? "stdio" : "http streamable-http streamableHttp"))
        return parser_refuse(p, "\"type\" of \"%s\" must be \"%s\"%s", p->keys[1],
                             kind == LOCAL ? "stdio" : "http",
                             strcmp(type, "sse") ? "" : ": the older HTTP+SSE is not spoken");
    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    p->keys[2] = kind == LOCAL ? "command" : "url";
    if (kind == REMOTE)
        return endpoint_read(server->settings, &endpoint, p->err) < 0
                   ? parser_refuse(p, "in \"%s\": %s", p->keys[1], p->err->message)
                   : 0;
    auto_free char *program = NULL;
    int rc =
        parser_find_program(p, server->folder_fd, text_at(server->settings, "command"),
                            text_at(json_object_get(server->settings, "env"), "PATH"), &program);
    if (rc == 0 && json_object_set_new(server->settings, "command", json_string(program)) < 0)
        return parser_refuse(p, "the path of the command of \"%s\" is not UTF-8", p->keys[1]);
    return rc == -EINVAL ? -ENOENT : rc;
}

static int check_name(const struct tools_parser *p)
{
    auto_buf struct buf group = { 0 };
    struct cordon_error error;
    add_identifier(&group, span_of(p->keys[1]));
    return cordon_functions_check(&(struct cordon_function){ buf_span(&group).data }, 1, &error) < 0
               ? parser_refuse(p, "give the server another name: %s", error.message)
               : 0;
}

/* -ENOENT if the settings are sound, but this machine lacks what they need. */
static int parse_server(struct tools_parser *p, struct mcp_server *server, const char *identity)
{
    json_auto_t *secrets = json_array();
    translate(server->settings);
    enum kind kind = json_object_get(server->settings, "url") ? REMOTE : LOCAL;
    p->keys[2] = NULL;
    if (kind == LOCAL && !json_object_get(server->settings, "command"))
        return parser_refuse(p, "\"%s\" must be an object with a \"command\" or a \"url\"",
                             p->keys[1]);
    int rc = check_name(p);
    json_t *value;
    json_object_foreach(server->settings, p->keys[2], value)
        if (rc < 0 || (rc = parse_setting(p, value, kind, secrets)) < 0)
            return rc;
    json_int_t seconds = json_integer_value(json_object_get(server->settings, "timeoutSeconds"));
    server->timeout_ms = 1000 * (uint64_t)(seconds ?: DEFAULT_TOOL_TIMEOUT_SECONDS);
    server->tenants = json_object_get(server->settings, "tenants");
    if (json_object_set(server->settings, LINK_SECRETS_KEY, secrets) < 0)
        return fail(p->err, -ENOMEM, "out of memory");
    return parse_way(p, server, kind)
               ?: kind == LOCAL ? mark_descent(server->settings, identity, p->err)
                                : 0;
}

int parse_servers(struct tools_parser *p, json_t *by_name, struct tools *tools)
{
    if (!json_is_object(by_name))
        return parser_refuse(p, "\"mcpServers\" must be an object, like {\"mcpServers\": "
                                "{\"notes\": {\"command\": …}}}");
    if (!(tools->servers = calloc(json_object_size(by_name) + 1, sizeof(*tools->servers))))
        return fail(p->err, -ENOMEM, "out of memory");
    json_t *given;
    json_object_foreach(by_name, p->keys[1], given) {
        if (json_is_true(json_object_get(given, "disabled")))
            continue;
        struct mcp_server *server = &tools->servers[tools->server_count++];
        *server = (struct mcp_server){ p->keys[1], tools->folder_fd, json_incref(given) };
        int rc = parse_server(p, server, tools->identity);
        if (rc < 0 && rc != -ENOENT)
            return rc;
        if (rc < 0) {
            leave_out(tools, server, span_of(p->err->message));
            json_decref(tools->servers[--tools->server_count].settings);
        }
    }
    return 0;
}
