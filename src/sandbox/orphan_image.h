/* Which image lies under an orphan. Its label says, and without one its bytes mostly do. */
#pragma once

#include "sandbox/image.h"
#include "sandbox/orphans.h"

/* `chosen` is NULL, or the operator's word: an image's name, or the start of a digest. */
int orphan_find_image(const struct places *places, const struct orphan *orphan, const char *chosen,
                      struct image *out, struct error *err);
