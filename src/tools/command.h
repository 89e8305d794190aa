/* Answers calls by running their tools' commands, each in a process group of its own. */
#pragma once

#include "cordon.h"

#include <event2/event.h>
#include <sys/queue.h>

struct commands {
    struct event_base *base;
    LIST_HEAD(, command) running;
};

/* The call's function data is its struct tool. Whatever goes wrong becomes the call's answer. */
void commands_start(struct commands *commands, cordon_call *call);

/* Sends SIGTERM to each command, and SIGKILL after a second. Their calls stay unanswered. */
void commands_stop(struct commands *commands);
