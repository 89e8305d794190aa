/* The canonical text of a run's continuation context, which a resume has to match. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/*
 * Writes a value so that equal contexts have equal text whichever language wrote them: without
 * spaces or sharing, with keys, members and entries sorted, and numbers as "%.17g". A BigInt is
 * always a tag, and a dict is a map. Stored runs hold this text, so it must not change. A NUL
 * follows `json`.
 */
int context_canonicalize(struct span json, struct buf *out, struct error *err);
