/* A schema describes plain JSON, so that is what its tool is checked against and then gets. */
#pragma once

#include "tools/tools.h"

/* Adds the array for a tool that has a schema. -EINVAL, in words for the script, if it is unfit. */
int arguments_read(const struct tool *tool, struct span arguments, struct buf *out,
                   struct error *err);
