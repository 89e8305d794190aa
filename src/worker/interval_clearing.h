/*
 * An interval that polls and a heartbeat that never ends look alike until one of them stops, so
 * they are told apart by their text.
 */
#pragma once

#include "worker/engine.h"

/* Whether the function mentions clearInterval, or calls by name one of the script's that does. */
bool may_clear_interval(JSValueConst function);
