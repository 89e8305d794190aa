/* Turns a command's exit status and output into its call's result, failure or unknown outcome. */
#pragma once

#include "base/buf.h"
#include "cordon.h"
#include "tools/process_tree.h"

/* How cordon-http exits, besides 0 for a result and EX_TEMPFAIL for a question. */
enum {
    HTTP_EXIT_FAILED = 1,
    HTTP_EXIT_OUTCOME_UNKNOWN = 76,
    HTTP_EXIT_NEVER_STARTED = 77
};

struct command_ending {
    struct tree_report report;
    const struct buf
        *output;        /* Longer than the call's limit, if the command was stopped for that. */
    struct span errors; /* The end of its stderr. */
};

/* Whether the script gets a value. Any other ending can lead to a second try. */
bool command_ending_is_result(const struct command_ending *ending, cordon_call *call);

void command_ending_answer(const struct command_ending *ending, cordon_call *call);

/* For a command that Cordon has ended: its outcome is unknown, whatever it has printed. */
void command_ending_lose(const struct command_ending *ending, cordon_call *call, const char *why);
