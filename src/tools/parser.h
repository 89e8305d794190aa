/* What the readers of a tools file's commands and of its MCP servers share. */
#pragma once

#include "base/fields.h"
#include "tools/tools.h"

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
    struct field inputs;             /* VS Code's list of what it asks its user for. */
    struct tools *tools;             /* What is being filled in. */
    struct error *err;
};

/* ERR_INVALID, with the line of that key. */
int parser_refuse(const struct tools_parser *p, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The dialect of a tool's or a server's entry. */
struct entry_dialect {
    struct field_dialect dialect;
    const struct tools_parser *parser;
};

/* These three are for a member of an entry that has that dialect. */
static inline const struct tools_parser *parser_of(const struct field *member)
{
    return ((const struct entry_dialect *)member->dialect)->parser;
}

/* A copy of its parser, whose last key is the member's, and is kept in `key`. */
struct tools_parser parser_at(const struct field *member, struct buf *key);

/* Names the file, the line, the key and the entry. */
int parser_refuse_member(const struct field *member, const char *problem, struct error *err);

/* ERR_INVALID if this part of the text repeats a key, which could hide a guard, or holds a NUL. */
int parser_check_strictly(const struct tools_parser *p, struct span part);

int parser_check_endpoint(const struct tools_parser *p, struct span settings);

/* Now, so that a typing error shows before any call is made or any approval is spent on it. */
int parser_find_program(const struct tools_parser *p, int folder_fd, const char *name,
                        const char *folders, char **out);

bool key_is_misspelling(const char *key, const char *meant);

/* commands_file.c: "tools". */
int parse_tools(struct tools_parser *p, const struct field *by_name);

/* servers_file.c */
int parse_servers(struct tools_parser *p, const struct field *by_name);

/* discovery.c: adds the tools of each server. One that fails becomes a warning. */
int discover_tools(struct tools *tools, struct error *err);

void leave_out_server(struct tools *tools, const struct mcp_server *server, struct span reason);

/* Adds a server's or a tool's name as an identifier. */
void add_identifier(struct buf *out, struct span name);
