/* Asking a person at the terminal about a paused run. */
#pragma once

#include "cli/settings.h"

/* Asks the person at the terminal about each interruption, and adds what they decide. */
int prompt_for_decisions(const struct cordon_result *result, struct buf *resolutions,
                         struct error *err);
