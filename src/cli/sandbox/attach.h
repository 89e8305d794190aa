/* Joins a command in a guest to this process's streams, signals and terminal. */
#pragma once

#include "cli/sandbox/options.h"
#include "sandbox/session.h"

/* Where a guest's output goes. On a terminal it stays text, unless it is raw. */
struct screen {
    bool is_raw;
    bool only_stderr;
    struct buf unfinished[2]; /* The start of a character, for each stream. */
};

/* An on_output, whose session's data is a struct screen. */
int screen_show(struct session *session, enum answer type, struct span bytes, struct error *err);
void screen_free(struct screen *screen);

#define auto_screen auto_with(screen_free)

/* Runs the operands' command, or without one the user's shell. Returns its exit code. */
int attach_run(const struct places *places, const struct machine *machine,
               const struct options *options, struct error *err);
