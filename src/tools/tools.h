/* The host functions that a tools file gives. */
#pragma once

#include "base/process.h"
#include "cordon.h"
#include "schema/declarations.h"
#include "tools/link_settings.h"

#include <sys/queue.h>

/*
 * An annotation on the input schema of an MCP server's tool, which its link gets with each call.
 * It is there if the tool has an output schema, and true if that is a wrapper: {"result": …}.
 */
#define WRAPS_RESULT_KEY "x-cordon-wraps-result"

/* A list that means one thing when it is empty, and another when it is not given. */
struct name_list {
    bool is_given;
    struct buf names; /* For strings_next(). */
};

/* Who may call which of a server's tools. */
struct server_guards {
    struct name_list tenants, included_tools, excluded_tools, auto_approved_tools;
    bool trusts_read_only_hints;
};

struct mcp_server {
    char *name;
    int folder_fd; /* The workspace, in which it runs. */
    struct link_settings settings;
    struct server_guards guards;
    LIST_HEAD(, link) links;
};

struct tool {
    int folder_fd; /* The file's folder, borrowed from struct tools. */
    char *program; /* A path, perhaps relative to that folder. */
    struct words command;
    char *const *argv; /* Those words. NULL for a tool of an MCP server. */
    /* A command's, or zero. For other tools, the helper program keeps the time. */
    uint64_t timeout_seconds;
    char *endpoint; /* For a URL: the settings that its helper program gets. */
    struct mcp_server *server;
    const char *remote_name;  /* What that server calls it. */
    struct name_list tenants; /* Of a command or a URL. A server has one list for its tools. */
    struct json_t *markers;   /* Borrowed from struct tools. */

    struct declared declared;
    struct schema *schema; /* The schema of its input or its arguments, if it has one. */
    struct buf texts;      /* The pointers that it is to free. */
};

struct tools {
    int folder_fd;
    char *workspace; /* Where its servers run: that folder, or the project above an editor's. */
    size_t count;
    struct cordon_function *functions; /* Each has its struct tool as `data`. */
    size_t server_count;
    struct mcp_server *servers;
    struct json_t *markers; /* The markers of all its servers' credentials. */
    struct buf warnings;    /* Lines about what has been left out. They can quote a server. */
    struct buf absent;      /* The names of the servers that are left out, each after a space. */
    char identity[48];      /* The file's device and inode, between spaces. */
};

#define TOOLS_NONE ((struct tools){ .folder_fd = -1 })

/* Those whom it is offered to, if the file names any. */
const struct name_list *tool_tenants(const struct tool *tool);

/* A new last function, with an empty tool. NULL if memory has run out. */
struct cordon_function *tools_add(struct tools *tools, struct span name);
void tools_drop_last(struct tools *tools);

/* A copy that lasts as long as the tool. If memory runs out, `texts` says so. */
struct span tool_keep(struct tool *tool, struct span text);

/*
 * Once it has its flags and its schemas. ERR_INVALID for a schema that cannot be enforced. With
 * `omission`, as much of it is enforced as can be, and that says what cannot.
 */
int tool_finish(struct cordon_function *function, struct error *omission, struct error *err);

/* Adds a line to the warnings. */
void tools_warn(struct tools *tools, const char *text);

/* An array of the struct cordon_function that a server offers this tenant, or with NULL of all. */
struct buf tools_for_tenant(const struct tools *tools, const char *tenant);

/* Adds this process's variables to `ours`, but not Cordon's secrets. Returns as words_finish(). */
char *const *environment_for_tool(const char *tenant, struct words *ours);

/* Ends the MCP servers that are running. A call starts its own again. */
void tools_rest(struct tools *tools);

void server_guards_free(struct server_guards *guards);
void mcp_server_free(struct mcp_server *server);
void tools_free(struct tools *tools);
