/* Reading a tools file. docs/reference/tools.md gives the format. */
#pragma once

#include "tools/tools.h"

/* Both fill TOOLS_NONE, which the caller frees either way. Only the first starts MCP servers. */
int tools_load(struct tools *tools, const char *path, struct error *err);
int tools_parse(struct tools *tools, const char *path, struct span text, struct error *err);
