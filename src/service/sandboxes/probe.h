/* Short scripts of our own, which ask a guest something. */
#pragma once

#include "service/sandboxes/machines.h"

/* Keeps the start of its output, and returns its exit code. A NULL user is the usual one. */
int probe_run(const struct caller *caller, const struct temporary_machine *machine,
              const char *user, const char *script, struct buf *out, struct error *err);
