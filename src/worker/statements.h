/* Finds where the statements at the top level of a script start and end. */
#pragma once

#include "worker/lexer.h"

struct statement {
    uint32_t start;
    struct span text; /* From its first token to its last, without the semicolon. */
};

/*
 * Fills `statements` with struct statement. The branches of an `if` or a `try` count as one each.
 * False if the brackets do not match, or if the script has a `return` statement at its top level.
 */
bool statements_find(struct span source, struct buf *statements);

static inline uint32_t statement_end(const struct statement *statement)
{
    return statement->start + (uint32_t)statement->text.len;
}
