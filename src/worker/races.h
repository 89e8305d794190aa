/* Whether a script has given up on a promise, through Promise.race() or Promise.any(). */
#pragma once

#include "worker/engine.h"

enum {
    RACE_MAX_CONTESTANTS = 8
};

void races_install(void);
void promise_pools_install(void);

/* The promise that this function settles, or undefined. It is borrowed. */
JSValueConst race_promise_of(JSValueConst resolve);

/*
 * True if `resolve` fulfils a promise that is pending, and all that waits for that promise leads
 * to races that are decided. The way there may pass through async functions, then() and
 * Promise.all(). In any doubt it is false. It runs no script.
 */
bool race_is_lost(JSValueConst resolve);

/*
 * The same for a promise, and also for a race that is written by hand: one in which the function
 * that takes the value has the `resolve` or `reject` of a settled promise. That function may have
 * other work.
 */
bool race_may_be_lost(JSValueConst promise);

/* `start`, and then the promises that wait for it and may be in a race. They are borrowed. */
size_t race_find_members(JSValueConst start, JSValueConst found[RACE_MAX_CONTESTANTS]);

/* For a promise that is fulfilled: whether anything has awaited it since it was marked. */
void race_mark_result_unread(JSValueConst promise);
bool race_result_was_read(JSValueConst promise);

/*
 * For a timer's callback. True if it is, or has captured, a function that settles a promise, and
 * each such promise is already settled or has lost a race.
 */
bool race_has_left_behind(JSValueConst callback);

/* Whether it has captured a function that settles a promise, and each such promise is settled. */
bool race_is_settled_for(JSValueConst callback);
