/*
 * Error messages that help a model to fix its script: what is missing, and what there is instead.
 */
#pragma once

#include "base/buf.h"

/* `list` is that of MSG_START. */
void hints_set_functions(struct span list);

/* Whether the word is the group of a host function, or its name within that group. */
bool hints_names_host_function(struct span word);

/* Adds a sentence that names the host functions. */
void hints_add_functions(struct buf *out);

/* Writes the message of the ReferenceError for a name, cut to fit. Returns its length. */
size_t hints_explain_undefined(struct span name, char *out, size_t size);

/*
 * The same for a call of what is no function, and for reading a property of undefined. Zero if
 * there is nothing to add to QuickJS's words.
 */
size_t hints_explain_call(char *out, size_t size);
size_t hints_explain_read(char *out, size_t size);

/* Makes a message whole again, if it is the last one that was cut. */
void hints_complete(struct buf *message);
