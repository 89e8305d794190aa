/*
 * Finds out from a callback's source whether it may clear an interval. An interval that polls and a
 * heartbeat that never ends behave alike until one of them stops, so only their text differs.
 */
#pragma once

#include "worker/engine.h"

/* Whether the function mentions clearInterval, or calls by name one of the script's that does. */
bool may_clear_interval(JSValueConst function);
