/* Joins a command in a guest to this process's streams, signals and terminal. */
#pragma once

#include "cli/action.h"
#include "service/sandboxes/commands.h"

/* Where a guest's output goes. On a terminal it stays text, unless it is raw. */
struct screen {
    bool is_raw;
    bool only_stderr;
    struct buf unfinished[2]; /* The start of a character, for each stream. */
};

/* A handler's on_event, whose data is a struct screen. ERR_CALLER_GONE if its reader has left. */
int screen_show(void *screen, const struct exec_event *event, struct error *err);
void screen_free(struct screen *screen);

#define auto_screen auto_with(screen_free)

/* Runs the operands' command, or without one the user's shell. Returns its exit code. */
int attach_run(struct service *service, const struct machine *machine,
               const struct options *options, struct error *err);

/* The same for a command that has lost its client to a pause. Its output so far is shown first. */
int attach_again(struct service *service, const struct machine *machine, uint32_t id,
                 const struct options *options, struct error *err);

/* Says on stderr if it timed out or ran out of memory, and returns its exit code. */
int report_ending(const struct exec *exec);
