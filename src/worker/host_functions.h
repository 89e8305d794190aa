/* The globals through which a script names host functions. */
#pragma once

#include "base/buf.h"

void host_functions_install(void);

/* `list` is the last field of MSG_START. */
void host_functions_define(struct span list);
