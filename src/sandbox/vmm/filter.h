#pragma once

#include "base/error.h"

/* The system calls that any VMM may make. Returns a descriptor of the program, for bubblewrap. */
int filter_compile(struct error *err);
