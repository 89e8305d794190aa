/* For a host that keeps more about a run, in the same store. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "cordon.h"

typedef int append_hook(cordon_run *run, struct span ledger_id, struct error *err);

/*
 * Has `hook` called in the transaction of each addition to the run's ledger, before the addition.
 * If it fails, nothing is added, and the run stops before it has any further effect.
 */
void run_set_append_hook(cordon_run *run, append_hook *hook);
