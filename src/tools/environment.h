/* The environment that a tool's process gets. */
#pragma once

#include "base/buf.h"

/*
 * This process's environment without Cordon's secrets, and with `ours`, which is strings that each
 * have their NUL. Returns an array of pointers, some of them into that. `tenant` may be NULL.
 */
struct buf environment_for_tool(const char *tenant, struct buf *ours);
