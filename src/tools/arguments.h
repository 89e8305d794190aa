/* A schema describes plain JSON, so that is what its tool is checked against and then gets. */
#pragma once

#include "tools/tools.h"

/* Adds the array for a tool that has a schema. -EINVAL, in words for the script, if it is unfit. */
int arguments_read(const struct tool *tool, struct span arguments, struct buf *out,
                   struct error *err);

/* A tool's arguments for a person who is to approve them: as it will get them. */
struct span arguments_show(const struct cordon_call_info *call, struct buf *storage);

/* The same for any value, where `undefined` becomes nothing. False if it needs a tag. */
bool value_simplify(struct span json, struct buf *out);
