/* The MCP servers of a tools file. One that cannot be used is named, and the others go on. */
#include "base/text.h"
#include "tools/credentials.h"
#include "tools/endpoint.h"
#include "tools/env_file.h"
#include "tools/markers.h"
#include "tools/parser.h"
#include "tools/url_credentials.h"
#include "tools/variables.h"

#include <errno.h>
#include <fcntl.h>

#define LOCAL_TYPES "stdio local"
#define REMOTE_TYPES "http sse streamable-http streamableHttp streamable_http remote"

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

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static int expand_setting(struct tools_parser *p, const struct variables *variables,
                          json_t *settings, const char *key)
{
    p->keys[2] = key;
    bool is_path = text_among(span_of(key), "command cwd envFile");
    if (is_path && span_starts(span_of(text_at(settings, key)), "~/"))
        json_object_set_new(settings, key,
                            json_sprintf("${userHome}%s", text_at(settings, key) + 1));
    if (variables_expand(variables, json_object_get(settings, key), p->err) < 0)
        return parser_refuse(p, "\"%s\" %s", key, p->err->message);
    return 0;
}

static int read_env_file(struct tools_parser *p, const char *workspace, const char *name,
                         json_t *out)
{
    auto_buf struct buf path = { 0 };
    if (name[0] != '/')
        buf_printf(&path, "%s/", workspace);
    buf_add_str(&path, name);
    if (env_file_load(buf_span(&path).data, out, p->err) < 0)
        return parser_refuse(p, "in its envFile: %s", p->err->message);
    return 0;
}

static bool note_secrets(json_t *by_name, json_t *secrets)
{
    const char *name;
    json_t *value;
    json_object_foreach(by_name, name, value) {
        const char *text = json_string_value(value);
        if (!text)
            continue;
        if (is_credential(span_of(name), span_of(text)) &&
            !credentials_add(secrets, name, span_of(text)))
            return false;
        if (!url_credentials_add(secrets, name, text))
            return false;
    }
    return true;
}

/* These have no name of their own, so their markers name the key. */
static bool note_unnamed_secrets(const json_t *settings, json_t *secrets)
{
    const json_t *args = json_object_get(settings, "args");
    for (size_t i = 0; i < json_array_size(args); i++) {
        const char *text = json_string_value(json_array_get(args, i));
        if (text && !url_credentials_add(secrets, "args", text))
            return false;
    }
    return url_credentials_add(secrets, "url", text_at(settings, "url") ?: "");
}

/* Fills in the variables, adds those of the envFile to `env`, and lists the secrets. */
static int expand_settings(struct tools_parser *p, const struct tools *tools, json_t *settings)
{
    static const char *const keys[] = { "command", "args", "env", "cwd", "url", "headers" };
    json_auto_t *secrets = json_array();
    json_auto_t *environment = json_object();
    struct variables variables = { tools->workspace ?: ".", p->inputs, environment, secrets };
    int rc = expand_setting(p, &variables, settings, "envFile");
    if (rc == 0 && text_at(settings, "envFile"))
        rc = read_env_file(p, variables.workspace, text_at(settings, "envFile"), environment);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(keys); i++)
        rc = expand_setting(p, &variables, settings, keys[i]);
    if (rc < 0)
        return rc;

    json_t *given = json_object_get(settings, "env");
    if (given && json_object_update(environment, given) < 0)
        return fail_memory(p->err);
    if (!note_secrets(environment, secrets) ||
        !note_secrets(json_object_get(settings, "headers"), secrets) ||
        !note_unnamed_secrets(settings, secrets) || !url_credentials_add_proxies(secrets))
        return fail_memory(p->err);
    if (json_object_set(settings, "env", environment) < 0 ||
        json_object_set(settings, SETTINGS_SECRETS_KEY, secrets) < 0)
        return fail_memory(p->err);
    return 0;
}

static int check_endpoint(struct tools_parser *p, const struct link_settings *settings)
{
    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    p->keys[2] = "url";
    if (endpoint_read(buf_span(&settings->json), &endpoint, p->err) < 0)
        return parser_refuse(p, "in \"%s\": %s", p->keys[1], p->err->message);
    return 0;
}

static int prepare_local(struct tools_parser *p, json_t *settings, int folder_fd,
                         const char *identity)
{
    auto_free char *program = NULL;
    json_t *environment = json_object_get(settings, "env");
    p->keys[2] = "command";
    int rc = parser_find_program(p, folder_fd, text_at(settings, "command"),
                                 text_at(environment, "PATH"), &program);
    if (rc < 0)
        return rc;
    if (json_object_set_new(settings, "command", json_string(program)) < 0)
        return parser_refuse(p, "the path of the command of \"%s\" is not UTF-8", p->keys[1]);
    /* So that a Cordon among the servers can tell that it is about to start itself again. */
    json_t *above = json_sprintf("%s%s", span_of(getenv(FILES_ABOVE_VARIABLE)).data, identity);
    if (json_object_set_new(environment, FILES_ABOVE_VARIABLE, above) < 0)
        return fail_memory(p->err);
    return 0;
}

static int check_transport(struct tools_parser *p, const json_t *settings)
{
    bool is_remote = text_at(settings, "url");
    bool is_local = text_at(settings, "command");
    p->keys[2] = NULL;
    if (is_remote == is_local)
        return parser_refuse(p, "\"%s\" must be an object with a \"command\" or a \"url\"%s",
                             p->keys[1], is_local ? ", and not both" : "");
    p->keys[2] = "type";
    const char *type = text_at(settings, "type");
    if (type && !text_among(span_of(type), is_local ? LOCAL_TYPES : REMOTE_TYPES))
        return parser_refuse(p, "\"type\" of \"%s\" must be %s", p->keys[1],
                             is_local ? "\"stdio\"" : "\"http\" or \"sse\"");
    return 0;
}

static int check_name(struct tools_parser *p, const struct tools *tools)
{
    auto_buf struct buf group = { 0 };
    struct cordon_error error;
    p->keys[2] = NULL;
    add_identifier(&group, span_of(p->keys[1]));
    if (cordon_functions_check(&(struct cordon_function){ buf_span(&group).data }, 1, &error) < 0)
        return parser_refuse(p, "give the server another name: %s", error.message);
    for (size_t i = 0; i < tools->server_count; i++)
        if (strcmp(tools->servers[i].name, p->keys[1]) == 0)
            return parser_refuse(p, "an earlier server has this name");
    return 0;
}

/* Edits the entry as `given` into the settings that the server's link gets. */
static int prepare_settings(struct tools_parser *p, json_t *given, struct tools *tools,
                            int folder_fd, json_t *settings)
{
    int rc = server_keys_read(p, given, tools, settings);
    if (rc < 0)
        return rc;
    rc = check_transport(p, settings);
    if (rc < 0)
        return rc;
    rc = check_name(p, tools);
    if (rc < 0)
        return rc;
    rc = expand_settings(p, tools, settings);
    if (rc < 0)
        return rc;
    if (!markers_add(tools->markers, settings))
        return fail_memory(p->err);
    return text_at(settings, "url") ? 0 : prepare_local(p, settings, folder_fd, tools->identity);
}

static int read_server(struct tools_parser *p, json_t *given, struct tools *tools,
                       struct mcp_server *server)
{
    int rc = parser_check_strictly(p, p->entry.json);
    if (rc < 0)
        return rc;

    json_auto_t *settings = json_object();
    rc = prepare_settings(p, given, tools, server->folder_fd, settings);
    if (rc < 0)
        return rc;

    auto_free char *json = json_dumps(settings, JSON_COMPACT);
    if (!json)
        return fail_memory(p->err);
    rc = link_settings_read(span_of(json), &server->settings, p->err);
    if (rc < 0)
        return rc;
    return server->settings.url ? check_endpoint(p, &server->settings) : 0;
}

static int add_server(struct tools_parser *p, json_t *given, struct tools *tools)
{
    auto_close int folder_fd = open(tools->workspace ?: ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return parser_refuse(p, "cannot open its folder: %s", strerror(errno));

    struct mcp_server server = { p->keys[1], folder_fd };
    int rc = read_server(p, given, tools, &server);
    if (rc < 0) {
        link_settings_free(&server.settings);
        if (rc == -ENOMEM)
            return rc;
        leave_out_server(tools, &server, span_of(p->err->message));
        return 0;
    }
    server.folder_fd = take_fd(&folder_fd);
    tools->servers[tools->server_count++] = server;
    return 0;
}

/* Maps each name to how many entries have it. The document itself keeps only the last of them. */
static json_t *count_entries(struct field rest)
{
    json_auto_t *counts = json_object();
    auto_buf struct buf name = { 0 };
    for (struct field entry; field_next_member(&rest, &name, &entry);) {
        const char *key = buf_span(&name).data;
        json_int_t count = json_integer_value(json_object_get(counts, key));
        if (json_object_set_new(counts, key, json_integer(count + 1)) < 0)
            return NULL;
    }
    return name.failed ? NULL : json_incref(counts);
}

/* Neither entry is used, since the other may have the stricter rules. */
static void leave_out_repeated(const struct tools_parser *p, struct tools *tools)
{
    parser_refuse(p, "\"%s\" has more than one server of this name", p->keys[0]);
    leave_out_server(tools, &(struct mcp_server){ p->keys[1] }, span_of(p->err->message));
}

int parse_servers(struct tools_parser *p, json_t *by_name, struct tools *tools)
{
    if (!json_is_object(by_name))
        return parser_refuse(
            p, "\"%s\" must be an object, like {\"%s\": {\"notes\": {\"command\": …}}}", p->keys[0],
            p->keys[0]);
    size_t room = tools->server_count + json_object_size(by_name) + 1;
    struct mcp_server *servers = reallocarray(tools->servers, room, sizeof(*servers));
    if (!servers)
        return fail_memory(p->err);
    tools->servers = servers;
    if (!tools_make_markers(tools))
        return fail_memory(p->err);

    struct field rest = field_of(&p->scope, p->keys[0]);
    json_auto_t *counts = count_entries(rest);
    if (!counts)
        return fail_memory(p->err);
    auto_buf struct buf name = { 0 };
    while (field_next_member(&rest, &name, &p->entry)) {
        void *member = json_object_iter_at(by_name, buf_span(&name).data);
        json_t *given = json_object_iter_value(member);
        json_int_t count = json_integer_value(json_object_get(counts, buf_span(&name).data));
        json_object_del(counts, buf_span(&name).data);
        p->keys[1] = json_object_iter_key(member);
        p->keys[2] = NULL;
        if (count > 1)
            leave_out_repeated(p, tools);
        if (count != 1 || server_is_disabled(given))
            continue;
        int rc = add_server(p, given, tools);
        if (rc < 0)
            return rc;
    }
    return name.failed ? fail_memory(p->err) : 0;
}
