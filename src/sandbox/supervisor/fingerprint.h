/* What a saved guest depends on, so that it is restored only where all of that is the same. */
#pragma once

#include "sandbox/vmm/vmm.h"

/* NAME=VALUE strings, each with its NUL. A restart of the host changes none of them. */
int fingerprint_take(const struct vmm_config *config, struct buf *out, struct error *err);

/* ERR_VERSION, with the first difference, unless they are the same. */
int fingerprint_compare(struct span saved, struct span current, struct error *err);

/* Adds a string that changes when that file is written or replaced. */
void fingerprint_add_file(struct buf *out, const char *name, int fd, const char *path);
