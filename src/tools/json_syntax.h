/*
 * Checks JSON that another program wrote, so that fields.h can read it. value_check_plain() would
 * refuse every repeated key, and an editor's own settings may have some.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* What else is refused. A NUL in a key and a lone surrogate always are. */
enum {
    SYNTAX_NO_REPEATS = 1,
    SYNTAX_NO_NUL = 2,
    SYNTAX_STRICT = SYNTAX_NO_REPEATS | SYNTAX_NO_NUL
};

/* ERR_INVALID, with the offset of the mistake. The message quotes no value. */
int json_check_syntax(struct span text, unsigned rules, size_t *offset, struct error *err);

/* Whether it is valid, and is how a tool says that it has failed: {"error": {"message": "…"}}. */
bool json_find_error_message(struct span text, unsigned rules, struct buf *message);
