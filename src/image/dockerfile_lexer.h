/* Splits a Dockerfile into instructions, and those into words. */
#pragma once

#include "base/buf.h"

struct dockerfile_lexer {
    struct span rest;
    size_t line; /* Where `rest` starts, from 1. */
    char escape;
    bool is_cut_short; /* The text has ended inside a here-document. */
    /* Of the last instruction, or empty. */
    struct span here_documents;
    struct span first_marker, first_end; /* The name at each end of the first of those. */
};

/* It reads the parser directives, of which one can change the escape character. */
struct dockerfile_lexer dockerfile_lexer_new(struct span text);

/*
 * Takes the next instruction, over all of its lines, and passes over its here-documents. `words`
 * becomes an array of struct span, which point into the text. A word that goes on in the next
 * line has that break in it. Returns its first line, or 0 at the end.
 */
size_t dockerfile_next_instruction(struct dockerfile_lexer *lexer, struct buf *words);

/* The rest of a word, without the break that it may start with. */
struct span dockerfile_skip_break(struct span rest, char escape);
