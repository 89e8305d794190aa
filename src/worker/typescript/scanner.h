/*
 * Stands between tree-sitter and the grammar's scanner, and settles what the grammar guesses at.
 *
 * The grammar keeps both readings of a "<" alive and then picks by precedences that are not
 * TypeScript's: it takes `await f<T>(x)` for two comparisons and `a < b || c > (d)` for a call.
 * The scanner is asked before every token, and is told whether "||" may come next, which is to say
 * whether an expression has just ended. There, this layer applies TypeScript's own rule. Type
 * arguments, casts and "!" reach the parser as one token that it skips, like a comment, and a "<"
 * that compares reaches it as "||", which has one reading.
 */
#pragma once

#include "worker/typescript/types.h"

#include <tree_sitter/api.h>

struct scanner {
    struct type_reader *types;
    size_t cancelled; /* The parser's cancellation flag. */

    /* The parser is fed one code point at a time, since a scanner cannot ask where it is. */
    uint32_t offset;

    /* The next token, kept while the parser steps through the comments in front of it. */
    uint32_t previous_end;
    struct token next;
    uint32_t cast_end;
    uint32_t namespace_body; /* Where the last one seen starts, or 0. */
    uint32_t undecided_end;  /* Of type arguments left to the parser, with all those inside. */

    /* How often the parser may lex in its recovery mode before it is cancelled. */
    size_t recoveries_left;

    uint32_t furthest; /* Where the lexer started for the last token that it was asked for. */
    enum {
        IN_CODE,
        IN_STRING,
        IN_TEMPLATE,
        IN_REGEX
    } furthest_context;
};

/* The grammar with this layer in place. Its html_comment nodes are what the layer hid. */
const TSLanguage *scanner_language(void);

/* Parses `types->source`. Returns NULL when cancelled. */
TSTree *scanner_parse(struct scanner *scanner, TSParser *parser);
