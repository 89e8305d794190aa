/* The compiler or the program, and its result as Piston gives that. */
#pragma once

#include "api/piston/execution.h"

/* Adds its result to `json`, as an object. Returns 1 if it exited with 0, and else 0. */
int stage_run(struct request *r, const struct temporary_machine *machine,
              const struct limited_spec *spec, struct buf *json);
