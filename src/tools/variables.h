/* The ${…} in a server's settings, as MCP clients and editors write them. */
#pragma once

#include "base/fields.h"

#include <jansson.h>

struct variables {
    const char *workspace;      /* An absolute path. */
    const struct field *inputs; /* VS Code's list of what it asks its user for. */
    json_t *environment; /* The server's own variables, starting with those of its envFile. */
    json_t *secrets;     /* Gains each credential, from credentials_add(). */
};

/* Replaces allocated text with a copy that has them filled in. A path may also start with "~/". */
int variables_expand(const struct variables *variables, char **text, bool is_path,
                     struct error *err);
