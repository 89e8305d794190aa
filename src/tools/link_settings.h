/*
 * An MCP server's settings once the tools file's entry has been checked: under Cordon's own keys,
 * with variables filled in and the path of its program found. Cordon and cordon-link both read
 * them.
 */
#pragma once

#include "base/members.h"

/* What its server must not echo, as pairs of a name and a value. */
#define SETTINGS_SECRETS_KEY "secrets"

struct link_settings {
    struct buf json;
    char *command, *folder, *url, *type; /* Each is NULL if it is not given. */
    struct buf arguments, variables;     /* For strings_next(). */
    uint64_t timeout_seconds;
    struct field secrets;
};

/* `out` starts as zero, and needs freeing either way. */
int link_settings_read(struct span json, struct link_settings *out, struct error *err);
void link_settings_free(struct link_settings *settings);
