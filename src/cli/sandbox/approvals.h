/* Asking about a held request. */
#pragma once

#include "sandbox/places.h"
#include "store/approvals.h"

/* Asks on the terminal if `can_ask`, and otherwise says where it waits. It blocks. */
void approval_prompt(const struct places *places, const char *id, bool can_ask);
