/* Answers calls to the tools of MCP servers, for tools/command.h. */
#pragma once

#include "base/buf.h"
#include "tools/command.h"

/* `arguments` is the array that arguments_read() has made. */
void remotes_start(struct tool_runner *commands, cordon_call *call, struct span arguments,
                   const char *tenant);

/* One run's, or with NULL all. */
void remotes_cancel(struct tool_runner *commands, const cordon_run *run);
