/* The Markdown code fence that a model may have left around a source. */
#pragma once

#include "base/buf.h"

struct fence {
    bool is_typescript;  /* The fence's language tag says so. */
    const char *problem; /* Why the source cannot run, or NULL. */
    size_t problem_offset;
};

/* Whether a fence opens on a line other than the first. */
bool fence_follows_text(struct span source);

/* If `text` starts with a fence, overwrites that with spaces, so that no line or column moves. */
struct fence fence_remove(char *text, size_t len);
