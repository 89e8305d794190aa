/* The service that an image starts in each of its sandboxes, and the check that it is ready. */
#pragma once

#include "base/error.h"
#include "base/reader.h"

/* Takes both from the agent's answer to REQUEST_SET_UP, or from start_command_encode(). */
bool start_command_decode(struct reader *in);
void start_command_encode(struct buf *out);

/* Returns 1 once the service is ready, and 0 if there is none. It runs the loop. */
int start_command_run(struct error *err);
