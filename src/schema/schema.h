/*
 * JSON Schema, from draft 4 to 2020-12, as a guard: neither the schema nor the value is trusted.
 * `format` and unknown keywords assert nothing. Any other that cannot be honoured fails to compile.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct schema;

/* Copies what it needs. ERR_INVALID names the keyword and its path. */
int schema_compile(struct span json, struct schema **out, struct error *err);

/*
 * For the schema of someone who enforces it too. What cannot be honoured is left out, so that the
 * check allows more than the schema does, and never less. `omission` names the first such keyword,
 * and is empty if there is none.
 */
int schema_compile_leniently(struct span json, struct schema **out, struct error *omission,
                             struct error *err);

/*
 * Thread-safe. ERR_INVALID says what to mend, in a path that starts with `root_name`. A value that
 * would take too long to check, for its size, is refused in the same way. Else 0, or -ENOMEM.
 */
int schema_check(const struct schema *schema, struct span json, const char *root_name,
                 struct error *err);

void schema_free(struct schema *schema);
