/* What has to be done now and then, on a thread of its own. */
#pragma once

#include <stdbool.h>

bool chores_start(void);
