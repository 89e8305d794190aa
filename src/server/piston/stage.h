/* The compiler or the program, within its limits. */
#pragma once

#include "server/piston/job.h"
#include "server/piston/rental.h"

/* Returns a descriptor to read these bytes from. */
int stage_open_input(struct span bytes, struct error *err);

/* Adds its result to `json`, as an object. Returns 1 if it exited with 0, and 0 for any other end.
 */
int stage_run(const struct rental *rental, const struct stage_order *order, struct buf *json);
