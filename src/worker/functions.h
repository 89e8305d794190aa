/* The globals through which a script names host functions. */
#pragma once

#include "base/buf.h"

void functions_install(void);

/* `list` is the last field of MSG_START. */
void functions_define(struct span list);
