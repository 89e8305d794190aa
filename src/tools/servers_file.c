/* The MCP servers of a tools file. One that cannot be used is named, and the others go on. */
#include "base/json.h"
#include "base/text.h"
#include "tools/credentials.h"
#include "tools/env_file.h"
#include "tools/markers.h"
#include "tools/server_keys.h"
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

static int expand_text(struct tools_parser *p, const struct variables *variables, const char *key,
                       char **text)
{
    p->keys[2] = key;
    bool is_path = text_among(span_of(key), "command cwd envFile");
    if (*text && variables_expand(variables, text, is_path, p->err) < 0)
        return parser_refuse(p, "\"%s\" %s", key, p->err->message);
    return 0;
}

static int expand_items(struct tools_parser *p, const struct variables *variables, const char *key,
                        struct buf *items)
{
    buf_each(items, struct entry_item, item) {
        int rc = expand_text(p, variables, key, &item->text);
        if (rc < 0)
            return rc;
    }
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

/* Fills in the variables, of which the envFile may give some. */
static int expand_entry(struct tools_parser *p, const struct variables *variables,
                        struct server_entry *entry)
{
    int rc = expand_text(p, variables, "envFile", &entry->env_file);
    if (rc == 0 && entry->env_file)
        rc = read_env_file(p, variables->workspace, entry->env_file, variables->environment);
    if (rc == 0)
        rc = expand_text(p, variables, "command", &entry->command);
    if (rc == 0)
        rc = expand_items(p, variables, "args", &entry->arguments);
    if (rc == 0)
        rc = expand_items(p, variables, "env", &entry->variables);
    if (rc == 0)
        rc = expand_text(p, variables, "cwd", &entry->folder);
    if (rc == 0)
        rc = expand_text(p, variables, "url", &entry->url);
    if (rc == 0)
        rc = expand_items(p, variables, "headers", &entry->headers);
    if (rc < 0)
        return rc;

    buf_each(&entry->variables, const struct entry_item, item)
        if (json_object_set_new(variables->environment, item->name, json_string(item->text)) < 0)
            return fail_memory(p->err);
    return 0;
}

static bool note_secret(json_t *secrets, const char *name, const char *text)
{
    if (is_credential(span_of(name), span_of(text)) &&
        !credentials_add(secrets, name, span_of(text)))
        return false;
    return url_credentials_add(secrets, name, text);
}

/* Lists what the server must not echo, and adds their markers. False if memory has run out. */
static bool note_secrets(const struct server_entry *entry, const struct variables *variables,
                         json_t *markers)
{
    json_t *secrets = variables->secrets, *value;
    const char *name;
    bool has_room = true;
    json_object_foreach(variables->environment, name, value)
        has_room &= note_secret(secrets, name, json_string_value(value));
    /* Only the link learns the value of a header that comes from a file or a command. */
    buf_each(&entry->headers, const struct entry_item, item)
        has_room &= item->text ? note_secret(secrets, item->name, item->text)
                               : markers_add(markers, item->name);

    /* These have no name of their own, so their markers name the key. */
    buf_each(&entry->arguments, const struct entry_item, item)
        has_room &= url_credentials_add(secrets, item->name, item->text);
    has_room &= url_credentials_add(secrets, "url", entry->url ?: "");
    has_room &= url_credentials_add_proxies(secrets);

    size_t index;
    json_array_foreach(secrets, index, value)
        has_room &= markers_add(markers, json_string_value(json_array_get(value, 0)));
    return has_room;
}

static int prepare_local(struct tools_parser *p, struct server_entry *entry, json_t *environment,
                         int folder_fd)
{
    auto_free char *name = take_pointer(&entry->command);
    const char *folders = json_string_value(json_object_get(environment, "PATH"));
    p->keys[2] = "command";
    int rc = parser_find_program(p, folder_fd, name, folders, &entry->command);
    if (rc < 0)
        return rc;
    if (!text_is_plain(span_of(entry->command)))
        return parser_refuse(p, "the path of the command of \"%s\" is not UTF-8", p->keys[1]);
    /* So that a Cordon among the servers can tell that it is about to start itself again. */
    json_t *above =
        json_sprintf("%s%s", span_of(getenv(FILES_ABOVE_VARIABLE)).data, p->tools->identity);
    if (json_object_set_new(environment, FILES_ABOVE_VARIABLE, above) < 0)
        return fail_memory(p->err);
    return 0;
}

static int check_transport(struct tools_parser *p, const struct server_entry *entry)
{
    bool is_remote = entry->url;
    bool is_local = entry->command;
    p->keys[2] = NULL;
    if (is_remote == is_local)
        return parser_refuse(p, "\"%s\" must be an object with a \"command\" or a \"url\"%s",
                             p->keys[1], is_local ? ", and not both" : "");
    p->keys[2] = "type";
    if (entry->type && !text_among(span_of(entry->type), is_local ? LOCAL_TYPES : REMOTE_TYPES))
        return parser_refuse(p, "\"type\" of \"%s\" must be %s", p->keys[1],
                             is_local ? "\"stdio\"" : "\"http\" or \"sse\"");
    return 0;
}

static int check_name(struct tools_parser *p)
{
    auto_buf struct buf group = { 0 };
    struct cordon_error error;
    p->keys[2] = NULL;
    add_identifier(&group, span_of(p->keys[1]));
    if (cordon_functions_check(&(struct cordon_function){ buf_span(&group).data }, 1, &error) < 0)
        return parser_refuse(p, "give the server another name: %s", error.message);
    for (size_t i = 0; i < p->tools->server_count; i++)
        if (strcmp(p->tools->servers[i].name, p->keys[1]) == 0)
            return parser_refuse(p, "an earlier server has this name");
    return 0;
}

/* Writes what link_settings_read() takes. */
static void add_settings(struct buf *out, const struct server_entry *entry,
                         const struct variables *variables)
{
    buf_add_char(out, '{');
    json_add_text_member(out, "command", entry->command);
    json_add_text_member(out, "cwd", entry->folder);
    json_add_text_member(out, "url", entry->url);
    json_add_text_member(out, "type", entry->type);
    if (entry->timeout_seconds)
        json_add_count_member(out, "timeoutSeconds", entry->timeout_seconds);

    json_add_raw_member(out, "args", span_of("["));
    buf_each(&entry->arguments, const struct entry_item, item) {
        json_add_separator(out);
        json_add_string(out, span_of(item->text));
    }
    buf_add_str(out, "],\"headers\":{");
    buf_each(&entry->headers, const struct entry_item, item) {
        json_add_separator(out);
        json_add_string(out, span_of(item->name));
        buf_add_char(out, ':');
        if (item->text)
            json_add_string(out, span_of(item->text));
        else
            json_add_visible(out, item->json);
    }

    auto_free char *environment = json_dumps(variables->environment, JSON_COMPACT);
    auto_free char *secrets = json_dumps(variables->secrets, JSON_COMPACT);
    out->failed |= !environment || !secrets;
    buf_printf(out, "},\"env\":%s,\"" SETTINGS_SECRETS_KEY "\":%s}", environment ?: "",
               secrets ?: "");
}

/* Turns a sound entry into the settings that the server's link gets. */
static int make_settings(struct tools_parser *p, struct server_entry *entry,
                         struct mcp_server *server)
{
    json_auto_t *secrets = json_array();
    json_auto_t *environment = json_object();
    struct variables variables = { p->tools->workspace ?: ".", &p->inputs, environment, secrets };
    int rc = expand_entry(p, &variables, entry);
    if (rc < 0)
        return rc;
    if (!note_secrets(entry, &variables, p->tools->markers))
        return fail_memory(p->err);
    rc = entry->url ? 0 : prepare_local(p, entry, environment, server->folder_fd);
    if (rc < 0)
        return rc;

    auto_buf struct buf json = { 0 };
    add_settings(&json, entry, &variables);
    if (json.failed)
        return fail_memory(p->err);
    rc = link_settings_read(buf_span(&json), &server->settings, p->err);
    if (rc < 0)
        return rc;
    p->keys[2] = "url";
    return entry->url ? parser_check_endpoint(p, buf_span(&json)) : 0;
}

static int read_server(struct tools_parser *p, struct mcp_server *server)
{
    int rc = parser_check_strictly(p, p->entry.json);
    if (rc < 0)
        return rc;

    auto_with(server_entry_free) struct server_entry entry = { 0 };
    rc = server_entry_read(p, &entry);
    if (rc < 0)
        return rc;
    rc = check_transport(p, &entry);
    if (rc < 0)
        return rc;
    rc = check_name(p);
    if (rc < 0)
        return rc;

    server->guards = entry.guards;
    entry.guards = (struct server_guards){ 0 };
    return make_settings(p, &entry, server);
}

/* Neither entry of a repeated name is used, since the other may have the stricter rules. */
static int add_server(struct tools_parser *p, bool is_repeated)
{
    auto_close int folder_fd = open(p->tools->workspace ?: ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return parser_refuse(p, "cannot open its folder: %s", strerror(errno));
    char *name = strdup(p->keys[1]);
    if (!name)
        return fail_memory(p->err);

    struct mcp_server server = { name, take_fd(&folder_fd) };
    int rc = is_repeated
                 ? parser_refuse(p, "\"%s\" has more than one server of this name", p->keys[0])
                 : read_server(p, &server);
    if (rc == 0) {
        p->tools->servers[p->tools->server_count++] = server;
        return 0;
    }
    if (rc != -ENOMEM)
        leave_out_server(p->tools, &server, span_of(p->err->message));
    mcp_server_free(&server);
    return rc == -ENOMEM ? rc : 0;
}

/* Maps each name to how many entries have it. */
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

int parse_servers(struct tools_parser *p, const struct field *by_name)
{
    if (!field_is_object(by_name))
        return parser_refuse(
            p, "\"%s\" must be an object, like {\"%s\": {\"notes\": {\"command\": …}}}", p->keys[0],
            p->keys[0]);
    json_auto_t *counts = count_entries(*by_name);
    struct tools *tools = p->tools;
    if (!counts)
        return fail_memory(p->err);
    size_t room = tools->server_count + json_object_size(counts) + 1;
    struct mcp_server *servers = reallocarray(tools->servers, room, sizeof(*servers));
    if (!servers)
        return fail_memory(p->err);
    tools->servers = servers;

    auto_buf struct buf name = { 0 };
    for (struct field rest = *by_name; field_next_member(&rest, &name, &p->entry);) {
        p->keys[1] = buf_span(&name).data;
        p->keys[2] = NULL;
        json_int_t count = json_integer_value(json_object_get(counts, p->keys[1]));
        json_object_del(counts, p->keys[1]);
        if (!count || (count == 1 && server_is_disabled(&p->entry)))
            continue;
        int rc = add_server(p, count > 1);
        if (rc < 0)
            return rc;
    }
    return name.failed ? fail_memory(p->err) : 0;
}
