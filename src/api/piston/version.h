/* Versions, and the ranges by which npm's semver selects them. */
#pragma once

#include "base/buf.h"

struct version {
    uint64_t parts[3];
};

/* The first in what a program says of itself, such as "go1.19.8". Parts that it lacks are zero. */
bool version_find(struct span text, struct version *out);

/* False too if `range` is not one. */
bool version_satisfies(struct version version, struct span range);
