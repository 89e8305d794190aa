/* A server's entry in a tools file, under Cordon's own names. */
#pragma once

#include "tools/parser.h"

/* An argument, a variable or a header. */
struct entry_item {
    char *name;
    char *text;       /* NULL for a header that has a source in place of a string. */
    struct span json; /* As the file has it. */
};

/* What is not given is zero. */
struct server_entry {
    char *command, *folder, *env_file, *url, *type, *description;
    struct buf arguments, variables, headers; /* Each is an array of struct entry_item. */
    uint64_t timeout_seconds;
    struct server_guards guards;
    bool switch_value; /* Of "disabled" or "enabled", which server_is_disabled() acts on. */
};

bool server_is_disabled(const struct field *entry);

/* Reads the parser's entry. `out` starts as zero, and needs freeing either way. */
int server_entry_read(const struct tools_parser *p, struct server_entry *out);
void server_entry_free(struct server_entry *entry);
