/* The limit on a process's descriptors, which is `ulimit -n`. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Raises the soft limit to 4,096, as far as the hard limit allows. Returns the limit in force. */
uint64_t open_files_raise(void);

/* The same for a program that needs more. */
uint64_t open_files_raise_to(uint64_t wanted);

/* -EMFILE, with a sentence about `who`, if the limit is too low. */
int open_files_check(uint64_t limit, uint64_t needed, const char *who, struct error *err);
