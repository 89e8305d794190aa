/* For a host that keeps more about a run, in the same store. */
#pragma once

#include "cordon.h"
#include "store/ledgers.h"

/* `starting` is the call whose start the part records, or NULL. */
typedef int append_hook(cordon_run *run, const struct ledger_part *part, cordon_call *starting,
                        struct error *err);

/*
 * Leaves it to `hook` to add each part to the run's ledger, so that it can store more in the same
 * transaction. If it fails, the run stops before it has any further effect.
 */
void run_set_append_hook(cordon_run *run, append_hook *hook);

/* Before its first run. Without it, run_cpu_us() misses the last of each run's time. */
void runtime_meter_workers(cordon_runtime *runtime);

/* The CPU time that the worker of such a run has used so far. */
uint64_t run_cpu_us(cordon_run *run);

/*
 * Ends this attempt with the error RUN_PUT_OFF, once the calls that are under way have their
 * answers. It starts no other. The run can be resumed, or begun again if it has had no effect.
 */
void run_put_off(cordon_run *run);

#define CODE_PUT_OFF "RUN_PUT_OFF"

/*
 * For a run that has just started, although the store had a row with this id and no ledger. If that
 * row is from a backup, the run may have been made before, and none of its calls starts unasked.
 */
void run_continue_row(cordon_run *run, const char *id);
