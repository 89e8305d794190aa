#pragma once

#include "base/buf.h"

/* Returns a file that is on no disk and holds those bytes, ready to be read, or a negative errno.
 */
int memory_file_of(const char *name, struct span bytes);
