/* The tools file as a whole. It may be an MCP client's or an editor's settings, as they are. */
#include "tools/tools_file.h"

#include "base/file.h"
#include "base/helpers.h"
#include "base/jsonc.h"
#include "base/locate.h"
#include "base/text.h"
#include "tools/parser.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

/* VS Code's settings have "mcp.servers", as one key or as two. */
#define SERVERS_KEYS "mcpServers servers mcp.servers context_servers"
#define OWN_KEYS "tools version mcp " SERVERS_KEYS
#define HARMLESS_KEYS "$schema globalShortcut inputs preferences"
/* Settings in one of these are for the project around it. */
#define EDITORS_FOLDERS ".vscode .cursor .roo .zed .gemini"

enum {
    MAX_FILE_BYTES = 4 << 20,
    FORMAT_VERSION = 1
};

static bool has_servers(const struct field *document)
{
    auto_buf struct buf key = { 0 };
    for (struct field rest = *document, member; field_next_member(&rest, &key, &member);)
        if (text_among(buf_span(&key), SERVERS_KEYS))
            return true;
    return field_of(MEMBER(document, "mcp"), "servers").json.len;
}

/* Whether a key that Cordon does not read was meant for it. */
static bool is_mistake(const char *key)
{
    static const char *const meant[] = { "tools",   "mcpServers",  "servers",           "approval",
                                         "tenants", "autoApprove", "trustReadOnlyHints" };
    for (size_t i = 0; i < ARRAY_LEN(meant); i++)
        if (key_is_misspelling(key, meant[i]))
            return true;
    return false;
}

/* Other programs' settings may repeat a key. In what Cordon reads, that could hide an approval. */
static int check_repeats(const struct tools_parser *p, struct span member)
{
    size_t offset = (size_t)(member.data - p->text.data);
    if (field_of(&p->scope, p->keys[0]).json.data != member.data)
        return fail(p->err, ERR_INVALID, "%s:%zu: not valid JSON: duplicate object key \"%s\"",
                    p->path, text_line_at(p->text, offset), p->keys[0]);
    /* Each server is checked by itself, so that it takes no other down. */
    if (text_among(span_of(p->keys[0]), "mcp " SERVERS_KEYS))
        return 0;
    return parser_check_strictly(p, member);
}

static int check_keys(struct tools_parser p, bool may_be_clients)
{
    auto_buf struct buf key = { 0 };
    for (struct field rest = p.scope, member; field_next_member(&rest, &key, &member);) {
        p.keys[0] = buf_span(&key).data;
        if (text_among(buf_span(&key), OWN_KEYS)) {
            int rc = check_repeats(&p, member.json);
            if (rc < 0)
                return rc;
        } else if (!text_among(buf_span(&key), HARMLESS_KEYS) &&
                   (!may_be_clients || is_mistake(p.keys[0]))) {
            return parser_refuse(
                &p, "unknown key \"%.100s\"; a tools file has tools, mcpServers and version",
                p.keys[0]);
        }
    }
    return 0;
}

/* The same within VS Code's "mcp", whose other keys are its own. */
static int check_nested_keys(struct tools_parser p)
{
    auto_buf struct buf key = { 0 };
    for (struct field rest = p.scope, member; field_next_member(&rest, &key, &member);) {
        p.keys[0] = buf_span(&key).data;
        int rc = text_among(buf_span(&key), SERVERS_KEYS) ? check_repeats(&p, member.json) : 0;
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* Some clients have a "tools" of their own, with options in it and no command. */
static bool are_clients_tools(struct field by_name)
{
    bool has_option = false;
    auto_buf struct buf name = { 0 };
    for (struct field value; field_next_member(&by_name, &name, &value);) {
        if (field_of(&value, "command").json.len || field_of(&value, "url").json.len)
            return false;
        has_option |= !field_is_object(&value);
    }
    return has_option;
}

static int read_tools(struct tools_parser p, bool may_be_clients)
{
    struct field version = field_of(&p.scope, "version");
    uint64_t number = 0;
    field_number(&version, FORMAT_VERSION, FORMAT_VERSION, &number, p.err);
    p.keys[0] = "version";
    if (version.json.len && number != FORMAT_VERSION &&
        !(may_be_clients && field_is_string(&version)))
        return parser_refuse(&p, "this Cordon reads only \"version\": %d", FORMAT_VERSION);

    struct field by_name = field_of(&p.scope, "tools");
    p.keys[0] = "tools";
    if (may_be_clients && !by_name.json.len)
        return 0;
    if (may_be_clients && are_clients_tools(by_name)) {
        parser_refuse(&p, "\"tools\" has no command and no URL, so it is ignored");
        tools_warn(p.tools, p.err->message);
        return 0;
    }
    return parse_tools(&p, &by_name);
}

/* Reads each set of servers that is a member of the parser's scope. */
static int read_servers(const struct tools_parser *outer)
{
    static const struct member members[] = {
        { "inputs", member_read_field, 0, .takes_null = true },
        { "mcp.inputs", member_read_field, sizeof(struct field), .takes_null = true },
        { 0 },
    };
    struct field inputs[2] = { 0 };
    if (!field_is_object(&outer->scope))
        return 0;
    int rc = members_read_known(&outer->scope, members, inputs, outer->err);

    auto_buf struct buf key = { 0 };
    struct field rest = outer->scope, by_name;
    while (rc == 0 && field_next_member(&rest, &key, &by_name)) {
        if (!text_among(buf_span(&key), SERVERS_KEYS))
            continue;
        struct tools_parser p = *outer;
        p.keys[0] = key.data;
        p.inputs = inputs[0].json.len ? inputs[0] : inputs[1];
        rc = parse_servers(&p, &by_name);
    }
    return key.failed ? fail_memory(outer->err) : rc;
}

/* Not value_check_plain(), which would refuse a repeated key in another program's settings. */
static int check_syntax(const char *path, struct span json, struct error *err)
{
    json_error_t syntax;
    json_auto_t *document =
        json_loadb(json.data, json.len, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &syntax);
    if (document)
        return 0;
    return fail(err, ERR_INVALID, "%s:%d:%d: not valid JSON: %s", path, syntax.line, syntax.column,
                syntax.text);
}

int tools_parse(struct tools *tools, const char *path, struct span text, struct error *err)
{
    auto_buf struct buf json = { 0 };
    jsonc_to_json(text, &json);
    tools->markers = json_object();
    if (json.failed || !tools->markers)
        return fail_memory(err);
    int rc = check_syntax(path, buf_span(&json), err);
    if (rc < 0)
        return rc;

    struct tools_parser p = {
        path, buf_span(&json), { buf_span(&json) }, .tools = tools, .err = err
    };
    bool may_be_clients = has_servers(&p.scope);
    rc = check_keys(p, may_be_clients);
    if (rc < 0)
        return rc;
    rc = read_tools(p, may_be_clients);
    if (rc < 0)
        return rc;
    rc = read_servers(&p);
    if (rc < 0)
        return rc;
    p.scope = field_of(&p.scope, "mcp");
    rc = check_nested_keys(p);
    if (rc < 0)
        return rc;
    return read_servers(&p);
}

static int open_folders(struct tools *tools, const char *path, struct error *err)
{
    auto_free char *copy = strdup(path);
    if (!copy || !(tools->workspace = realpath(dirname(copy), NULL)))
        return fail_errno(err, -errno, "open the folder of %s", path);
    tools->folder_fd = open(tools->workspace, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (tools->folder_fd < 0)
        return fail_errno(err, -errno, "open the folder of %s", path);

    char *slash = strrchr(tools->workspace, '/');
    if (text_among(span_of(slash + 1), EDITORS_FOLDERS))
        slash[slash == tools->workspace] = '\0';
    return 0;
}

int tools_load(struct tools *tools, const char *path, struct error *err)
{
    helpers_hold();
    auto_buf struct buf text = { 0 };
    int rc = file_read_text(path, MAX_FILE_BYTES, &text, err);
    if (rc < 0)
        return rc;
    rc = open_folders(tools, path, err);
    if (rc < 0)
        return rc;
    struct stat info = { 0 };
    stat(path, &info);
    snprintf(tools->identity, sizeof(tools->identity), " %ju:%ju ", (uintmax_t)info.st_dev,
             (uintmax_t)info.st_ino);
    if (strstr(span_of(setting(FILES_ABOVE_VARIABLE)).data, tools->identity))
        return fail(err, ERR_INVALID, "%s lists a Cordon that reads this same file", path);
    rc = tools_parse(tools, path, buf_span(&text), err);
    if (rc < 0 || !tools->server_count)
        return rc;
    return discover_tools(tools, err);
}
