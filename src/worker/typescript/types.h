/*
 * Says where a piece of type syntax ends, by TypeScript's rules. The tree-sitter grammar cannot be
 * asked: it also takes Flow's types, and it splits "||" in two to make a union of it.
 */
#pragma once

#include "worker/typescript/token.h"

enum type_syntax {
    SYNTAX_TYPE,
    SYNTAX_RETURN_TYPE,     /* A type or a predicate. */
    SYNTAX_CAST,            /* as T, satisfies T */
    SYNTAX_ASSERTION,       /* <T> */
    SYNTAX_TYPE_ARGUMENTS,  /* <A, B> */
    SYNTAX_TYPE_PARAMETERS, /* <A extends B = C> */
    SYNTAX_IMPLEMENTS,      /* implements A, B */
    SYNTAX_INDEX_SIGNATURE, /* [key: K]: T */
    SYNTAX_ALIAS,           /* type A = T */
    SYNTAX_INTERFACE,       /* interface A extends B {} */
};

/* The source, and what may still be spent on reading it. */
struct type_reader {
    struct span source;
    /*
     * Every "<" starts an attempt that may run to the end of the source. Each byte looked at is
     * paid from this, which keeps the total linear. Once it is negative, no answer counts.
     */
    int64_t budget;
    struct buf goals;
};

struct type_match {
    bool found;
    uint32_t end;      /* Of the last token that fitted. */
    struct token next; /* What follows the match, or else what stopped it. */
};

struct type_match type_match(struct type_reader *reader, enum type_syntax syntax, uint32_t offset);

/* Whether TypeScript, having matched type arguments after an expression, keeps that reading. */
bool type_arguments_stand(const struct type_reader *reader, struct type_match match);
