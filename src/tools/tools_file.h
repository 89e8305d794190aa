/* A tools file: host functions that are commands or URLs. docs/cli.md gives the format. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "cordon.h"

struct tool {
    int folder_fd; /* The file's folder, borrowed from struct tools. */
    char *program; /* A path, perhaps relative to that folder. */
    const char **argv;
    char *endpoint;         /* For a URL: the settings that its helper program gets. */
    struct json_t *tenants; /* NULL for all. */
};

struct tools {
    struct json_t *document;
    int folder_fd;
    size_t count;
    struct cordon_function *functions; /* Each has its struct tool as `data`. */
    struct tool *items;
};

#define TOOLS_NONE ((struct tools){ .folder_fd = -1 })

/* Both fill TOOLS_NONE, which the caller frees either way. */
int tools_load(struct tools *tools, const char *path, struct error *err);
int tools_parse(struct tools *tools, const char *path, struct span text, struct error *err);

/* An array of the struct cordon_function that a server offers this tenant. */
struct buf tools_for_tenant(const struct tools *tools, const char *tenant);

void tools_free(struct tools *tools);
