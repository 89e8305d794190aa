/*
 * JSON Schema, from draft 4 to 2020-12, as a guard: neither the schema nor the value is trusted.
 * `format` and unknown keywords assert nothing. Any other that cannot be honoured fails to compile.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct schema;

/* Copies what it needs. -EINVAL names the keyword and its path. */
int schema_compile(struct span json, struct schema **out, struct error *err);

/*
 * Thread-safe. -EINVAL says what to mend, in a path that starts with `root_name`. A value that
 * would take too long to check, for its size, is refused in the same way. Else 0, or -ENOMEM.
 */
int schema_check(const struct schema *schema, struct span json, const char *root_name,
                 struct error *err);

void schema_free(struct schema *schema);
