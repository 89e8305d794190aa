/*
 * In a class, QuickJS reads a `get` or `set` that ends a line as a field of that name, and the
 * getter or setter below it as a method. The standard reads the two as one member.
 */
#pragma once

#include "worker/typescript/strip.h"

/*
 * Moves each such keyword down to its member's name, with every line where it was. Returns false,
 * and leaves `out` empty, if there is none.
 */
bool accessors_join(struct span code, struct stripped *out);
