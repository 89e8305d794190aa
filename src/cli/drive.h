/* The event loop of `cordon run`, which answers a script's calls. */
#pragma once

#include "cli/cli.h"

/*
 * Serves a run's calls until it ends, and stops the commands that are left. Returns 0, -ENOMEM, or
 * the number of the signal that came first.
 */
int drive(cordon_runtime *runtime, bool print_logs);
