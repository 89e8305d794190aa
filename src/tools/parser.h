/* What the readers of a tools file's commands and of its MCP servers share. */
#pragma once

#include "base/fields.h"
#include "tools/tools.h"

#include <jansson.h>

/* For a server: the identities of the tools files that have led to it. */
#define FILES_ABOVE_VARIABLE "CORDON_TOOLS_ABOVE"

enum {
    MAX_KEY_DEPTH = 3
};

struct tools_parser {
    const char *path;
    struct span text;                /* Valid JSON, with the file's lines. */
    struct field scope;              /* The object in it that has the first of the keys. */
    const char *keys[MAX_KEY_DEPTH]; /* The path to what is being read. */
    struct field entry;              /* The tool or the server on that path. */
    const json_t *inputs;
    struct error *err;
};

/* -EINVAL, with the line of that key. */
int parser_refuse(const struct tools_parser *p, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* -EINVAL if this part of the text repeats a key, which could hide a guard, or holds a NUL. */
int parser_check_strictly(const struct tools_parser *p, struct span part);

/* Now, so that a typing error shows before any call is made or any approval is spent on it. */
int parser_find_program(const struct tools_parser *p, int folder_fd, const char *name,
                        const char *folders, char **out);

bool key_is_misspelling(const char *key, const char *meant);

/* commands_file.c: "tools". */
int parse_tools(struct tools_parser *p, const struct field *by_name, struct tools *tools);

/*
 * server_keys.c: checks a server's entry, and puts its settings into `out` under Cordon's names.
 * -EINVAL leaves the server out.
 */
int server_keys_read(struct tools_parser *p, json_t *given, struct tools *tools, json_t *out);
bool server_is_disabled(json_t *given);

/* servers_file.c */
int parse_servers(struct tools_parser *p, json_t *by_name, struct tools *tools);

/* discovery.c: adds the tools of each server. One that fails becomes a warning. */
int discover_tools(struct tools *tools, struct error *err);

void leave_out_server(struct tools *tools, const struct mcp_server *server, struct span reason);

/* Adds a server's or a tool's name as an identifier. */
void add_identifier(struct buf *out, struct span name);
