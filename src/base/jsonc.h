/* JSON with comments and trailing commas, as editors save their settings. */
#pragma once

#include "base/buf.h"

/*
 * Adds the text with a space for each character of those, so that lines and columns stay as they
 * are. Whatever else is wrong with it is left for a parser to find.
 */
void jsonc_to_json(struct span text, struct buf *out);
