/* TypeScript in, JavaScript out, with every line where it was. */
#pragma once

#include "base/buf.h"

/* Both count from 1, as in QuickJS: lines end at "\n", and a column is a code point. */
struct position {
    uint32_t line;
    uint32_t column;
};

struct syntax_error {
    struct position at;
    char message[160];
};

struct stripped {
    struct buf code;
    struct buf shifts; /* Where generated code moved the rest of a line. */
};

/* Optional. Builds the tables that the first typescript_strip() would, so that forks share them. */
void typescript_prepare(void);

/*
 * `source` is UTF-8 without a BOM or a shebang: a module, or else the body of an async function.
 * Returns 0, -ENOMEM, or -EINVAL with `error` set. `out` starts zeroed, and the caller frees it
 * either way.
 */
int typescript_strip(struct span source, bool is_module, struct stripped *out,
                     struct syntax_error *error);

/* The column in the source of a position in the generated code. */
uint32_t stripped_source_column(const struct stripped *stripped, struct position at);

void stripped_free(struct stripped *stripped);
