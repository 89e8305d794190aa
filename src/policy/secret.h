/* Gets a header's value from where the policy says: a variable, a file or a command. */
#pragma once

#include "policy/policy.h"

/*
 * Finds a source's value, without its prefix. It blocks. Paths start from `folder`, and variables
 * are this process's. No message holds any of the value.
 */
int secret_resolve(const struct source *source, const char *folder, struct buf *out,
                   struct error *err);
