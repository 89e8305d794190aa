/* The seccomp filter of a VMM. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* The system calls that any VMM may make. Returns a descriptor of the program, for bubblewrap. */
int filter_compile(bool is_firecracker, struct error *err);
