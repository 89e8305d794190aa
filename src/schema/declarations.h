/* TypeScript declarations of host functions, for a model to read. They enforce nothing. */
#pragma once

#include "base/buf.h"

struct declared {
    const char *name;         /* "name" or "group.name" */
    struct span description;  /* Plain text. */
    struct span input_schema; /* JSON Schema of the sole argument, or empty. */
    /* Or of all of them: `prefixItems`, named by their `title`s, of which `minItems` are needed. */
    struct span arguments_schema;
    struct span output_schema;
    bool needs_approval, is_sync;
    bool is_from_mcp; /* Its result is unwrapped, and may have content beside it. */
};

/* Whether it only describes {"result": …}, in which SDKs send a value that is no object. */
bool output_schema_is_wrapper(struct span json);

/*
 * Any text is safe here. What a schema does not tell, or would take more than about 16 KiB for one
 * schema, is `unknown`. Running out of memory sets out->failed.
 */
void declarations_add(struct buf *out, const struct declared *functions, size_t count);
