/*
 * Answers calls by running their tools' commands, each in a process group of its own, or by
 * asking their MCP servers.
 */
#pragma once

#include "cordon.h"

#include <event2/event.h>
#include <sys/queue.h>

enum {
    /* From cordon-http alone: its request may have been acted on. */
    EXIT_OUTCOME_UNKNOWN = 76
};

struct commands {
    struct event_base *base;
    void (*on_answered)(cordon_call *call); /* May be NULL. */
    LIST_HEAD(, command) running;
    LIST_HEAD(, remote) remotes;
};

/*
 * The call's function data is its struct tool. Whatever goes wrong becomes the call's answer.
 * `tenant` may be NULL.
 */
void commands_start(struct commands *commands, cordon_call *call, const char *tenant);

/* As the next, for one run's, and without waiting. The run may be freed at once. */
void commands_cancel(struct commands *commands, const cordon_run *run);

/* Sends SIGTERM to each command, and SIGKILL after a second. Their calls stay unanswered. */
void commands_stop(struct commands *commands);

/* For whoever has answered a call. */
void commands_tell_owner(const struct commands *commands, cordon_call *call);
