/* Answers calls to the tools of MCP servers, for tools/command.h. */
#pragma once

#include "base/buf.h"
#include "tools/command.h"

/* `arguments` is the array that arguments_read() has made. */
void mcp_call_start(struct tool_runner *runner, cordon_call *call, struct span arguments,
                    const char *tenant);

/* Cancels the calls of one run, or of all runs if that is NULL. */
void mcp_calls_cancel(struct tool_runner *runner, const cordon_run *run);
