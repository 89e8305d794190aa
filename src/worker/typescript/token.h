/* Just enough of a lexer to read types and to look one token ahead. It knows no regex literals. */
#pragma once

#include "base/text.h"

enum token_kind {
    TOKEN_END,
    TOKEN_WORD,
    TOKEN_NUMBER,
    TOKEN_STRING,
    TOKEN_PUNCTUATOR, /* As in TypeScript's scanner, "<<" and ">>" are two of them. */
    TOKEN_INVALID,
};

struct token {
    enum token_kind kind;
    bool after_break; /* A line ended between the offset asked for and this token. */
    uint32_t start;
    uint32_t end;
    struct span text;
};

/* The first token at or after `offset`, past spaces and comments. */
struct token token_at(struct span source, uint32_t offset);

bool text_has_line_break(struct span text);

/* A word that is not reserved. */
bool token_is_identifier(struct token token);

static inline bool token_is(struct token token, const char *text)
{
    return span_is(token.text, text);
}

static inline bool token_among(struct token token, const char *choices)
{
    return text_among(token.text, choices);
}

static inline bool code_contains(struct span code, const char *part)
{
    return memmem(code.data, code.len, part, strlen(part));
}

static inline bool is_continuation_byte(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

static inline bool is_word_byte(char c)
{
    return is_letter(c) || is_digit(c) || c == '_' || c == '$' || c == '\\' || (c & 0x80);
}
