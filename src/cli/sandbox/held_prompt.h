/* Asking about a held request. */
#pragma once

#include "service/service.h"

/* Asks on the terminal if `can_ask`, and otherwise says where it waits. It blocks. */
void approval_prompt(struct service *service, const char *id, bool can_ask);
