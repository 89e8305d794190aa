/* Formats a value for the console, as Node's util.inspect() does. */
#pragma once

#include "worker/engine.h"

/*
 * Adds a value as a person would want to read it: a string as it is, and the rest on one line in
 * the manner of Node. It never throws, and stops soon after `out` passes `max_bytes`.
 */
void inspect(struct buf *out, JSValueConst value, size_t max_bytes);

/* The same, with a string in quotes. */
void inspect_quoted(struct buf *out, JSValueConst value, size_t max_bytes);

/* The same, opening this many levels of objects, up to a hundred. */
void inspect_levels(struct buf *out, JSValueConst value, size_t max_bytes, double levels);
