/*
 * Which calls are part of work that the script has stopped waiting for, and whether a timer made it
 * stop. The host needs that to know a retry. A call that has been answered still counts, for as
 * long as the work that made it is unfinished.
 */
#pragma once

#include "worker/engine.h"

struct watch;

enum watch_moment {
    WATCH_AFTER_ANSWER,
    WATCH_BEFORE_TIMER,
    WATCH_AFTER_TIMER,
};

/*
 * Finds the races that a pending call now feeds. `watch` is NULL the first time, and lasts until
 * the call is answered.
 */
void abandoned_watch(struct watch **watch, uint32_t index, JSValueConst resolve);

/* Tells the host what has changed. No microtask may be waiting. */
void abandoned_report(enum watch_moment moment);

/* In place of a report, while no pending call is being watched. */
void abandoned_forget_all(void);
