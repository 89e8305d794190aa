/* Short scripts of our own, which ask a guest something. */
#pragma once

#include "api/request.h"
#include "service/sandboxes/commands.h"

/* Keeps the start of its output, and returns its exit code. A NULL user is the usual one. */
int probe_run(struct request *r, const struct machine *machine, const char *user,
              const char *script, struct buf *out);
