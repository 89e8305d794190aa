/* The patterns of a .dockerignore, with the meaning that Docker gives them. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    MAX_DOCKERIGNORE_BYTES = 64 * 1024,
    MAX_IGNORE_PATTERN_BYTES = 1024
};

/* Zero ignores nothing. */
struct dockerignore {
    struct buf patterns; /* Strings, each after a character that says if it is an exception. */
};

void dockerignore_free(struct dockerignore *ignore);

/* `text` has line feeds alone. ERR_INVALID, with the line, for a pattern that has no meaning. */
int dockerignore_parse(struct span text, struct dockerignore *out, struct error *err);

/* `path` is from the top of the context, with no slash at either end. */
bool dockerignore_excludes(const struct dockerignore *ignore, const char *path);

/* Whether an exception could bring back something that lies in this folder. */
bool dockerignore_may_except_within(const struct dockerignore *ignore, const char *folder);
