/* UTF-8, and making untrusted text safe to show. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    REPLACEMENT_CHARACTER = 0xfffd
};

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c);
}

static inline bool ascii_is_control(char c)
{
    return (uint8_t)c < ' ' || c == 0x7f;
}

static inline bool span_is_caseless(struct span span, const char *text)
{
    return span.len == strlen(text) && strncasecmp(span.data, text, span.len) == 0;
}

static inline bool is_surrogate(uint32_t point)
{
    return point >= 0xd800 && point <= 0xdfff;
}

/*
 * Takes one code point off non-empty text. It accepts surrogates, which is how QuickJS spells lone
 * ones. Anything else that is not UTF-8 gives false, takes one byte, and reads as U+FFFD.
 */
bool utf8_next(struct span *text, uint32_t *point);

/* How many leading bytes are strict UTF-8. */
size_t utf8_valid_len(struct span text);

/* Whether all of it is, with no NUL. */
static inline bool text_is_plain(struct span text)
{
    return utf8_valid_len(text) == text.len && !memchr(text.data, '\0', text.len);
}

/* -EILSEQ, with a message about `name` that says where, unless all of it is. */
int text_check_utf8(struct span name, struct span text, struct error *err);

/* At most `max_bytes` from the start, ending on a whole character. */
struct span utf8_cut(struct span text, size_t max_bytes);

/* How many bytes at the end are a character whose rest is still to come. */
size_t utf8_unfinished_bytes(struct span text);

void utf8_add(struct buf *out, uint32_t point);

struct span text_skip_bom(struct span text);

/* Without the spaces, tabs, line ends and NULs at its end. */
struct span text_trim_end(struct span text);

/* The same at both ends. */
struct span text_trim(struct span text);

/* Whether `text` is one of the space-separated `choices`. */
bool text_among(struct span text, const char *choices);

/* The line, from 1, that holds this offset. */
size_t text_line_at(struct span text, size_t offset);

/* Whether it can steer a terminal, reorder text, or go unseen. */
bool is_hidden_character(uint32_t point);

/* Adds strict UTF-8 that is whole as a C string: U+FFFD stands for anything else. */
void text_add_clean(struct buf *out, struct span text);

/* Spells out hidden characters as \u{…}. Line feeds and tabs stay if `multiline`. */
void text_add_visible(struct buf *out, struct span text, bool multiline);

/* Writes two digits for each byte, and a NUL. */
void hex_encode(char *out, const void *bytes, size_t len);
