/*
 * Splits JavaScript into tokens and tracks its brackets, without parsing it. As in an editor, the
 * token before a "/" decides whether a regular expression starts there. The engine has the last
 * word on any code that is changed because of what this found.
 */
#pragma once

#include "worker/typescript/token.h"

enum {
    LEXER_MAX_DEPTH = 256
};

struct lexeme {
    struct token token;
    uint32_t depth;    /* How many brackets are around it. A bracket is outside its own pair. */
    bool is_property;  /* It follows a dot, so it is no keyword and no variable. */
    bool ends_operand; /* An expression could end with it. */
    bool ends_header;  /* The ")" of `if (…)`, `for (…)` and the like. */
};

/* Set `source`, and leave the rest zero. */
struct lexer {
    struct span source;
    struct lexeme current, previous;
    bool failed; /* A bracket, a string or the like is not closed. */
    bool expects_header;
    uint32_t open_count;
    char open[LEXER_MAX_DEPTH];
};

/* False at the end of the source, or once it has failed. */
bool lexer_next(struct lexer *lexer);

/* The token after the current one. It is wrong about a regular expression or a template. */
struct token lexer_peek(const struct lexer *lexer);

/* Whether it is one of these space-separated keywords, variables or punctuators. */
bool lexeme_among(const struct lexeme *lexeme, const char *choices);
