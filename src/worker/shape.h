/*
 * Models send a script in many shapes besides the body of a function. These rewrite the others into
 * a body that returns their value, with every line where it was. Each returns false, and leaves
 * `out` empty, if there is nothing to rewrite.
 */
#pragma once

#include "worker/typescript/strip.h"

/* For what would not parse: a default export, or a closing object literal. Types may be in it. */
bool shape_make_parsable(struct span source, struct stripped *out);

/*
 * For JavaScript that ends in an expression, or that only declares its main function. A value that
 * the script did not ask to return passes through the body's first argument, which is a function.
 */
bool shape_add_return(struct span code, struct stripped *out);

/* Whether JavaScript with no `return` at its top level declares an async function there. */
bool shape_declares_async_function(struct span code);
