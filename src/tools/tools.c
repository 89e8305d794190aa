#include "tools/tools.h"

#include "base/text.h"
#include "schema/schema.h"
#include "tools/arguments.h"
#include "tools/link.h"

#include <jansson.h>
#include <stdio.h>

struct span tool_keep(struct tool *tool, struct span text)
{
    char *copy = buf_reserve(&tool->texts, sizeof(copy)) ? span_copy(text) : NULL;
    tool->texts.failed |= !copy;
    buf_add(&tool->texts, &copy, sizeof(copy));
    return copy ? (struct span){ copy, text.len } : span_of("");
}

struct cordon_function *tools_add(struct tools *tools, struct span name)
{
    struct cordon_function *more = reallocarray(tools->functions, tools->count + 1, sizeof(*more));
    struct tool *tool = more ? calloc(1, sizeof(*tool)) : NULL;
    tools->functions = more ?: tools->functions;
    if (!tool)
        return NULL;
    tool->folder_fd = tools->folder_fd;
    tool->markers = tools->markers;
    tool->declared.name = tool_keep(tool, name).data;
    more[tools->count] = (struct cordon_function){ .name = tool->declared.name, .data = tool };
    return &more[tools->count++];
}

void tools_drop_last(struct tools *tools)
{
    struct tool *tool = tools->functions[--tools->count].data;
    buf_each(&tool->texts, char *, text)
        free(*text);
    buf_free(&tool->texts);
    buf_free(&tool->tenants.names);
    schema_free(tool->schema);
    free(tool->program);
    words_free(&tool->command);
    free(tool->endpoint);
    free(tool);
}

static int check_arguments(const char *arguments, size_t len, void *tool, struct cordon_error *why)
{
    auto_buf struct buf plain = { 0 };
    struct error err;
    int rc = arguments_read(tool, (struct span){ arguments, len }, &plain, &err);
    if (rc < 0)
        snprintf(why->message, sizeof(why->message), "%s", err.message);
    return rc;
}

int tool_finish(struct cordon_function *function, struct error *omission, struct error *err)
{
    struct tool *tool = function->data;
    struct declared *it = &tool->declared;
    struct span schema = it->input_schema.len ? it->input_schema : it->arguments_schema;
    it->needs_approval = function->flags & CORDON_APPROVAL;
    it->is_sync = function->flags & CORDON_SYNC;
    if (tool->texts.failed)
        return fail_memory(err);
    if (!schema.len)
        return 0;
    function->check = check_arguments;
    if (omission)
        return schema_compile_leniently(schema, &tool->schema, omission, err);
    return schema_compile(schema, &tool->schema, err);
}

void tools_warn(struct tools *tools, const char *text)
{
    text_add_visible(&tools->warnings, span_of(text), false);
    buf_add_char(&tools->warnings, '\n');
}

const struct name_list *tool_tenants(const struct tool *tool)
{
    return tool->server ? &tool->server->guards.tenants : &tool->tenants;
}

static bool is_offered_to(const struct tool *tool, const char *tenant)
{
    const struct name_list *tenants = tool_tenants(tool);
    struct span rest = buf_span(&tenants->names);
    for (const char *name; (name = strings_next(&rest));)
        if (strcmp(name, tenant) == 0)
            return true;
    return !tenants->is_given;
}

struct buf tools_for_tenant(const struct tools *tools, const char *tenant)
{
    struct buf functions = { 0 };
    for (size_t i = 0; i < tools->count; i++)
        if (!tenant || is_offered_to(tools->functions[i].data, tenant))
            buf_add(&functions, &tools->functions[i], sizeof(tools->functions[i]));
    return functions;
}

void tools_rest(struct tools *tools)
{
    links_end(tools->servers, tools->server_count);
}

void server_guards_free(struct server_guards *guards)
{
    buf_free(&guards->tenants.names);
    buf_free(&guards->included_tools.names);
    buf_free(&guards->excluded_tools.names);
    buf_free(&guards->auto_approved_tools.names);
}

void mcp_server_free(struct mcp_server *server)
{
    free(server->name);
    close_fd(&server->folder_fd);
    link_settings_free(&server->settings);
    server_guards_free(&server->guards);
}

void tools_free(struct tools *tools)
{
    tools_rest(tools);
    while (tools->count)
        tools_drop_last(tools);
    for (size_t i = 0; i < tools->server_count; i++)
        mcp_server_free(&tools->servers[i]);
    free(tools->servers);
    free(tools->functions);
    buf_free(&tools->warnings);
    buf_free(&tools->absent);
    json_decref(tools->markers);
    close_fd(&tools->folder_fd);
    free(tools->workspace);
}
