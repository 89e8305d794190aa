/* The ${…} in a server's settings, as MCP clients and editors write them. */
#pragma once

#include "base/error.h"

#include <jansson.h>

struct variables {
    const char *workspace;  /* An absolute path. */
    const json_t *inputs;   /* VS Code's list of what it asks its user for, or NULL. */
    const json_t *env_file; /* The variables of the server's envFile. */
    json_t *secrets;        /* Gains each credential, from credentials_add(). */
};

/* Fills them in, in a string or in the strings of a list or an object. -ENOENT if one is unset. */
int variables_expand(const struct variables *variables, json_t *value, struct error *err);
