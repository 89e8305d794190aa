/* Whether a script has given up on a promise, through Promise.race() or Promise.any(). */
#pragma once

#include "worker/engine.h"

void races_install(void);

/*
 * True if `resolve` fulfils a promise that is pending, and all that waits for that promise leads
 * to races that are decided. The way there may pass through async functions, then() and
 * Promise.all(). In any doubt it is false. It runs no script.
 */
bool race_is_lost(JSValueConst resolve);

/*
 * For a timer's callback. True if it is, or has captured, a function that settles a promise, and
 * each such promise is already settled or has lost a race.
 */
bool race_has_left_behind(JSValueConst callback);
