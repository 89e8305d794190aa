/* Anything that this reader does not know is an error: a misspelt "approval" must not pass. */
#include "tools/tools_file.h"

#include "base/file.h"
#include "base/json.h"
#include "base/locate.h"
#include "base/text.h"
#include "tools/endpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

enum {
    MAX_FILE_BYTES = 4 << 20,
    FORMAT_VERSION = 1,
    MAX_KEY_DEPTH = 3
};

static const struct {
    const char *key;
    unsigned flag;
} switches[] = {
    { "approval", CORDON_APPROVAL },
    { "idempotent", CORDON_IDEMPOTENT },
    { "sync", CORDON_SYNC },
};

struct parser {
    const char *path;
    struct span text;
    const char *keys[MAX_KEY_DEPTH]; /* The way to what is being read. */
    struct error *err;
};

/* jansson keeps no positions, so the valid text is walked again for the innermost key. */
static size_t line_of_key(const struct parser *p)
{
    auto_buf struct buf scratch = { 0 };
    size_t depth = 0, found = 0, offset = 0;
    for (struct reader in = { p->text }; found < MAX_KEY_DEPTH && p->keys[found];) {
        char c = json_peek(&in);
        struct span text;
        if (c == '\0' || (c == '"' && !json_read_string(&in, &scratch, &text)))
            break;
        if (c != '"') {
            json_accept(&in, c);
            depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? (size_t)-1 : 0;
        } else if (depth == found + 1 && span_is(text, p->keys[found]) && json_peek(&in) == ':') {
            found++;
            offset = p->text.len - in.rest.len;
        }
    }
    return text_line_at(p->text, offset);
}

__attribute__((format(printf, 2, 3))) static int refuse(const struct parser *p, const char *format,
                                                        ...)
{
    char problem[sizeof(p->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    return fail(p->err, -EINVAL, "%s:%zu: %s", p->path, line_of_key(p), problem);
}

static bool is_program(int folder_fd, const char *path)
{
    struct stat status;
    return fstatat(folder_fd, path, &status, 0) == 0 && S_ISREG(status.st_mode) &&
           faccessat(folder_fd, path, X_OK, 0) == 0;
}

/* Now, so that a typing error shows before any call is made or any approval is spent on it. */
static int find_program(const struct parser *p, struct tool *tool)
{
    if (tool->endpoint)
        return locate_helper(tool->argv[0], &tool->program, p->err) < 0
                   ? refuse(p, "%s", p->err->message)
                   : 0;
    if (!tool->argv)
        return refuse(p, "\"%s\" has no \"command\" and no \"url\"", p->keys[1]);
    const char *name = tool->argv[0];
    auto_buf struct buf path = { 0 };
    if (strchr(name, '/')) {
        if (!is_program(tool->folder_fd, name))
            return refuse(p, "the command \"%s\" of \"%s\" %s", name, p->keys[1],
                          faccessat(tool->folder_fd, name, F_OK, 0) == 0
                              ? "is not an executable file"
                              : "does not exist (it is relative to this file's folder)");
        buf_add_str(&path, name);
    } else {
        const char *folders = getenv("PATH") ?: "/usr/bin:/bin";
        for (bool found = false; !found && !path.failed;) {
            folders += strspn(folders, ":");
            if (!*folders)
                return refuse(p, "the command \"%s\" of \"%s\" is not in PATH", name, p->keys[1]);
            size_t len = strcspn(folders, ":");
            buf_truncate(&path, 0);
            buf_printf(&path, "%.*s/%s", (int)len, folders, name);
            found = !path.failed && is_program(tool->folder_fd, path.data);
            folders += len;
        }
    }
    if (path.failed)
        return fail(p->err, -ENOMEM, "out of memory");
    tool->program = take_pointer(&path.data);
    return 0;
}

static int parse_command(const struct parser *p, json_t *command, struct tool *tool)
{
    size_t count = json_array_size(command);
    if (!(tool->argv = calloc(count + 1, sizeof(*tool->argv))))
        return fail(p->err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < MAX(count, 1U); i++)
        if (!(tool->argv[i] = json_string_value(json_array_get(command, i))))
            return refuse(p, "\"command\" of \"%s\" must be a list of strings, like [\"./refund\"]",
                          p->keys[1]);
    return 0;
}

static int parse_tenants(const struct parser *p, json_t *list, struct tool *tool)
{
    bool is_valid = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        is_valid &= json_is_string(json_array_get(list, i));
    tool->tenants = list;
    return is_valid ? 0 : refuse(p, "\"tenants\" of \"%s\" must be a list of names", p->keys[1]);
}

static int parse_endpoint(const struct parser *p, json_t *settings, struct tool *tool)
{
    auto_with(endpoint_free) struct endpoint endpoint = { 0 };
    if (!json_object_get(settings, "url"))
        return json_object_get(settings, "headers") || json_object_get(settings, "timeoutSeconds")
                   ? refuse(p,
                            "\"headers\" and \"timeoutSeconds\" of \"%s\" go only with a \"url\"",
                            p->keys[1])
                   : 0;
    if (tool->argv)
        return refuse(p, "\"%s\" has both a \"command\" and a \"url\"", p->keys[1]);
    if (endpoint_read(settings, &endpoint, p->err) < 0)
        return refuse(p, "in \"%s\": %s", p->keys[1], p->err->message);
    if (!(tool->endpoint = json_dumps(settings, JSON_COMPACT)) ||
        !(tool->argv = calloc(2, sizeof(*tool->argv))))
        return fail(p->err, -ENOMEM, "out of memory");
    tool->argv[0] = "cordon-http";
    return 0;
}

static int parse_setting(const struct parser *p, json_t *value, struct cordon_function *function)
{
    const char *key = p->keys[2];
    if (strcmp(key, "command") == 0)
        return parse_command(p, value, function->data);
    if (strcmp(key, "tenants") == 0)
        return parse_tenants(p, value, function->data);
    if (text_among(span_of(key), "url headers timeoutSeconds"))
        return 0;
    if (strcmp(key, "description") == 0)
        return json_is_string(value)
                   ? 0
                   : refuse(p, "\"description\" of \"%s\" must be a string", function->name);
    for (size_t i = 0; i < ARRAY_LEN(switches); i++) {
        if (strcmp(key, switches[i].key) != 0)
            continue;
        if (!json_is_boolean(value))
            return refuse(p, "\"%s\" of \"%s\" must be true or false", key, function->name);
        function->flags |= json_is_true(value) ? switches[i].flag : 0;
        return 0;
    }
    return refuse(p,
                  "unknown key \"%.100s\" in \"%s\"; a tool has command, approval, idempotent, "
                  "sync, description, tenants, url, headers and timeoutSeconds",
                  key, function->name);
}

static int parse_tool(struct parser *p, json_t *settings, struct cordon_function *function)
{
    if (!json_is_object(settings))
        return refuse(p, "\"%s\" must be an object with a \"command\"", function->name);
    json_t *value;
    json_object_foreach(settings, p->keys[2], value) {
        int rc = parse_setting(p, value, function);
        if (rc < 0)
            return rc;
    }
    struct cordon_error error;
    if (cordon_functions_check(function, 1, &error) < 0)
        return refuse(p, "%s", error.message);
    return parse_endpoint(p, settings, function->data);
}

static int parse_tools(struct parser *p, json_t *by_name, struct tools *tools)
{
    if (!json_is_object(by_name))
        return refuse(p, "\"tools\" must be an object, like {\"tools\": {\"orders.list\": {…}}}");
    tools->functions = calloc(json_object_size(by_name) + 1, sizeof(*tools->functions));
    tools->items = calloc(json_object_size(by_name) + 1, sizeof(*tools->items));
    if (!tools->functions || !tools->items)
        return fail(p->err, -ENOMEM, "out of memory");

    json_t *settings;
    json_object_foreach(by_name, p->keys[1], settings) {
        struct cordon_function *function = &tools->functions[tools->count];
        struct tool *tool = &tools->items[tools->count++];
        tool->folder_fd = tools->folder_fd;
        *function = (struct cordon_function){ .name = p->keys[1], .data = tool };
        int rc = parse_tool(p, settings, function);
        if (rc < 0)
            return rc;
    }
    struct cordon_error error;
    if (cordon_functions_check(tools->functions, tools->count, &error) < 0)
        return refuse(p, "%s", error.message);

    p->keys[2] = "command";
    for (size_t i = 0; i < tools->count; i++) {
        p->keys[1] = tools->functions[i].name;
        int rc = find_program(p, &tools->items[i]);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int tools_parse(struct tools *tools, const char *path, struct span text, struct error *err)
{
    json_error_t syntax;
    if (!(tools->document = json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES, &syntax)))
        return fail(err, -EINVAL, "%s:%d:%d: not valid JSON: %s", path, syntax.line, syntax.column,
                    syntax.text);

    struct parser p = { path, text, .err = err };
    json_t *value;
    json_object_foreach(tools->document, p.keys[0], value) {
        if (strcmp(p.keys[0], "version") == 0) {
            if (json_integer_value(value) != FORMAT_VERSION)
                return refuse(&p, "this Cordon reads only \"version\": %d", FORMAT_VERSION);
        } else if (strcmp(p.keys[0], "tools") != 0) {
            return refuse(&p, "unknown key \"%.100s\"; a tools file has tools and version",
                          p.keys[0]);
        }
    }
    p.keys[0] = "tools";
    return parse_tools(&p, json_object_get(tools->document, "tools"), tools);
}

int tools_load(struct tools *tools, const char *path, struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = file_read_text(path, MAX_FILE_BYTES, &text, err);
    if (rc < 0)
        return rc;
    auto_free char *copy = strdup(path);
    if (!copy || (tools->folder_fd = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_errno(err, -errno, "open the folder of %s", path);
    return tools_parse(tools, path, buf_span(&text), err);
}

struct buf tools_for_tenant(const struct tools *tools, const char *tenant)
{
    struct buf functions = { 0 };
    for (size_t i = 0; i < tools->count; i++) {
        const json_t *list = tools->items[i].tenants;
        bool is_offered = !list;
        for (size_t j = 0; j < json_array_size(list); j++)
            is_offered |= strcmp(json_string_value(json_array_get(list, j)), tenant) == 0;
        if (is_offered)
            buf_add(&functions, &tools->functions[i], sizeof(tools->functions[i]));
    }
    return functions;
}

void tools_free(struct tools *tools)
{
    for (size_t i = 0; i < tools->count; i++) {
        free(tools->items[i].program);
        free(tools->items[i].argv);
        free(tools->items[i].endpoint);
    }
    free(tools->items);
    free(tools->functions);
    json_decref(tools->document);
    close_fd(&tools->folder_fd);
}
