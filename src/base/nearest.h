/* Finds the name that a misspelt one was meant to be, for "did you mean" messages. */
#pragma once

#include "base/buf.h"

struct nearest {
    struct span wrong;
    struct span best; /* Empty while nothing has been near enough. */
    size_t distance;
};

/* Compares `spelling` with the wrong name. If it is the nearest so far, `best` becomes `name`. */
void nearest_offer(struct nearest *nearest, struct span spelling, struct span name);
