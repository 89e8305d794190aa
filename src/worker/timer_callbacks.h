/* What a timer's callback may do, as far as its text and the variables that it captures show. */
#pragma once

#include "worker/engine.h"

/* Whether it names a host function, itself or in a function that it has captured. */
bool callback_may_call_host(JSValueConst callback);

/* Whether it mentions clearInterval, or calls by name a function of the script's that does. */
bool callback_may_clear_interval(JSValueConst callback);

bool callback_sets_timer(JSValueConst callback);

/* Whether it calls an array's shift() or pop(). */
bool callback_takes_from_queue(JSValueConst callback);

/* Whether it has a `throw` or a `process.exit()` that is under no condition. */
bool callback_always_throws(JSValueConst callback);

/* Whether it passes itself to setTimeout() on every path, so that it is an interval with no end. */
bool callback_repeats_for_ever(JSValueConst callback);
