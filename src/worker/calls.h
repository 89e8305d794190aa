/* A script's calls to the host, from the moment they are written to their answers. */
#pragma once

#include "base/reader.h"
#include "protocol/worker.h"
#include "worker/abandoned.h"
#include "worker/engine.h"

void calls_install(void);

/*
 * An asynchronous call gives a promise, and goes out when that is first awaited, or at once from a
 * timer's callback. Any other goes out now, and gives the host's value or throws its error.
 */
JSValue calls_make(enum wire_call_kind kind, JSValueConst name, int argc, JSValueConst *argv);

/* Settles the promise that the rest of a MSG_FULFIL or MSG_REJECT answers. */
void calls_settle(enum message_type type, struct reader *in);

bool calls_are_pending(void);
size_t calls_count(void);

/*
 * Tells the host which pending calls the script has given up on, and returns whether it still
 * wants any. It has given up on the losers of a race, and on the calls of a leftover interval.
 */
bool calls_give_up_unwanted(void);

/* Adds the pending calls to those that abandoned.h watches, and has it report. */
void calls_report_abandoned(enum watch_moment moment);

/* For a run that completes: says in its log what work is not going to be done. */
void calls_warn_of_unfinished(void);

/* How many answers the script has had to calls that it wanted. */
size_t calls_wanted_answer_count(void);

/* An error about the oldest call that nothing has awaited, or undefined if there is none. */
JSValue calls_unawaited(void);
