/* The tool runner, which answers a call by running its tool's command or asking its MCP server. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "cordon.h"

#include <event2/event.h>
#include <sys/queue.h>

struct tool_runner {
    struct event_base *base;
    void (*on_answered)(cordon_call *call); /* May be NULL. */
    void (*on_notice)(const char *text);    /* For the operator. With NULL, it goes to stderr. */
    LIST_HEAD(, tool_command) commands;
    LIST_HEAD(, linked_call) mcp_calls;
    LIST_HEAD(, watchdog) watchdogs;
};

/*
 * The call's function data is its struct tool. Whatever goes wrong becomes the call's answer.
 * `tenant` may be NULL.
 */
void tool_runner_start(struct tool_runner *runner, cordon_call *call, const char *tenant);

/* As tool_runner_stop(), for one run's calls and without waiting. The run may be freed at once. */
void tool_runner_cancel(struct tool_runner *runner, const cordon_run *run);

/*
 * Sends SIGTERM to each command and to what finished ones have left running, and SIGKILL after a
 * second. Their calls stay unanswered.
 */
void tool_runner_stop(struct tool_runner *runner);

/* Calls `on_answered`. Whatever answers a call must call this afterwards. */
void tool_runner_tell_owner(const struct tool_runner *runner, cordon_call *call);

/* As cordon_call_hold(), but a run that is not stored is no error: `hold_fd` is then negative. */
int tool_runner_hold(cordon_call *call, int *hold_fd, struct error *err);

/* mcp_call.c. `arguments` is the array that arguments_read() has made. */
void mcp_call_start(struct tool_runner *runner, cordon_call *call, struct span arguments,
                    const char *tenant);

/* Cancels the calls of one run, or of all runs if that is NULL. */
void mcp_calls_cancel(struct tool_runner *runner, const cordon_run *run);
