/*
 * JSON's tokens, for values, which must keep their text: a parser that builds a tree rounds numbers
 * and refuses lone surrogates. Each reader skips the white space before its token.
 */
#pragma once

#include "base/reader.h"

/* The next character without taking it, or NUL at the end. */
static inline char json_peek(struct reader *in)
{
    for (; in->rest.len; in->rest = span_skip(in->rest, 1)) {
        char c = in->rest.data[0];
        if (c != ' ' && c != '\n' && c != '\r' && c != '\t')
            return c;
    }
    return '\0';
}

static inline bool json_accept(struct reader *in, char c)
{
    if (json_peek(in) != c)
        return false;
    in->rest = span_skip(in->rest, 1);
    return true;
}

bool json_accept_word(struct reader *in, const char *word);
bool json_read_number(struct reader *in, struct span *text);

/*
 * Reads a strictly valid string. `text` borrows from the input, or from `scratch` if there were
 * escapes to undo. Running out of memory gives false with scratch->failed set.
 */
bool json_read_string(struct reader *in, struct buf *scratch, struct span *text);

/* Adds a quoted string. Lone surrogates are escaped, and bytes that are not text become U+FFFD. */
void json_add_string(struct buf *out, struct span text);

/* Adds a comma, unless an object or an array has just been opened. */
void json_add_separator(struct buf *out);

/* Each adds a member whose key needs no escapes. A NULL, an empty span or false adds nothing. */
void json_add_key(struct buf *out, const char *key);
void json_add_text_member(struct buf *out, const char *key, const char *text);
void json_add_span_member(struct buf *out, const char *key, struct span text);
void json_add_raw_member(struct buf *out, const char *key, struct span json);
void json_add_flag_member(struct buf *out, const char *key, bool flag);
void json_add_count_member(struct buf *out, const char *key, uint64_t count);

/* Adds valid JSON on one line, with hidden characters escaped. Its meaning stays the same. */
void json_add_visible(struct buf *out, struct span json);

/* Where the last part of a JSON text ended. All zeros is its start. */
struct json_place {
    bool is_in_string, is_after_backslash;
};

/* The same in parts. It takes that many bytes from `json`, and the rest of their last character. */
void json_add_visible_part(struct buf *out, struct span *json, size_t bytes,
                           struct json_place *place);
