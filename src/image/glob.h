/* Matching a path against one of Docker's patterns, in time that is their lengths' product. */
#pragma once

#include "base/buf.h"

/* Whether each [ has its ]. */
bool glob_is_valid(const char *pattern);

/* Whether it matches the path, or a folder that the path is in. `scratch` gets room for that. */
bool glob_matches_within(const char *pattern, struct span path, struct buf *scratch);
