/*
 * Turns a call's arguments into plain JSON, without tags, and checks them against the tool's
 * schema. The tool gets the same JSON that was checked.
 */
#pragma once

#include "tools/tools.h"

/* Adds the array for a tool that has a schema. ERR_INVALID, in words for the script, if it is
 * wrong. */
int arguments_read(const struct tool *tool, struct span arguments, struct buf *out,
                   struct error *err);

/* A tool's arguments for a person who is to approve them: as it will get them. */
struct span arguments_show(const struct cordon_call_info *call, struct buf *storage);
