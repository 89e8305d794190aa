/* A value of docs/reference/values.md as plain JSON, for clients, which know nothing of tags. */
#pragma once

#include "base/buf.h"

/* Adds nothing for `undefined`. What cannot be written out, such as a cycle, becomes a note. */
void plain_add(struct buf *out, struct span value);
