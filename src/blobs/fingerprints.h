/* A fingerprint is what a saved guest depends on: NAME=VALUE strings, each with its NUL. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Adds a string that changes when that file is written or replaced. */
void fingerprint_add_file(struct buf *out, const char *name, int fd, const char *path);

/* ERR_VERSION, with the first difference, unless `saved` starts with all of `current`. */
int fingerprint_compare(struct span saved, struct span current, struct error *err);
