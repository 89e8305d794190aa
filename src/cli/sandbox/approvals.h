/* Showing a held request or a paused call, and asking about one. */
#pragma once

#include "sandbox/places.h"
#include "store/approvals.h"

/* All of it, as text that cannot steer a terminal or pass for Cordon's own. */
void approval_describe(const struct approval *approval, struct buf *out);

/* Asks on the terminal if `can_ask`, and otherwise says where it waits. It blocks. */
void approval_prompt(const struct places *places, const char *id, bool can_ask);
