/* Borrowed and growing runs of bytes. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct span {
    const char *data;
    size_t len;
};

/* The arguments of "%.*s". */
#define SPAN_ARGS(span) (int)(span).len, (span).data

/* NULL reads as the empty string. */
static inline struct span span_of(const char *text)
{
    return text ? (struct span){ text, strlen(text) } : (struct span){ "", 0 };
}

static inline struct span span_skip(struct span span, size_t count)
{
    return (struct span){ span.data + count, span.len - count };
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of(text));
}

static inline bool span_starts(struct span span, const char *prefix)
{
    size_t len = strlen(prefix);
    return span.len >= len && memcmp(span.data, prefix, len) == 0;
}

/* Takes all before the first `separator`, and that. False, having taken all, if there is none. */
static inline bool span_cut(struct span *rest, char separator, struct span *before)
{
    const char *found = memchr(rest->data, separator, rest->len);
    *before = (struct span){ rest->data, found ? (size_t)(found - rest->data) : rest->len };
    *rest = span_skip(*rest, before->len + (found != NULL));
    return found;
}

/* Only decimal digits, for a number up to `max`. */
bool span_to_number(struct span text, uint64_t max, uint64_t *out);

/* A copy with a NUL after it, or NULL when memory runs out. */
char *span_copy(struct span span);

/*
 * Zero is a valid empty buffer, and a NUL always follows the contents. A failed allocation sets
 * `failed` and turns later additions into no-ops, so a writer checks once, at its end.
 */
struct buf {
    char *data;
    size_t len;
    size_t cap;
    bool failed;
};

#define auto_buf auto_with(buf_free)

/* A buffer that holds nothing but values of one type is an array of them. */
#define buf_items(buf, type) ((type *)(void *)(buf)->data)
#define buf_count(buf, type) ((buf)->len / sizeof(type))

// NOLINTBEGIN(bugprone-macro-parentheses): a type and a declared name can have none.
#define buf_each(buf, type, item)                                                                  \
    for (type *item = buf_items(buf, type);                                                        \
         (size_t)((const char *)item - (buf)->data) < (buf)->len; item++)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct span buf_span(const struct buf *buf)
{
    return (struct span){ buf->data ? buf->data : "", buf->len };
}

void buf_free(struct buf *buf);

/* Room for `count` more bytes at the end, or NULL. buf_commit() then says how many were written. */
char *buf_reserve(struct buf *buf, size_t count);
void buf_commit(struct buf *buf, size_t count);

void buf_truncate(struct buf *buf, size_t len);
void buf_drop_front(struct buf *buf, size_t count);

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_add_span(struct buf *buf, struct span span);
void buf_add_str(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char c);
void buf_printf(struct buf *buf, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A list of strings, each with its NUL, as a program's arguments are. */
static inline void strings_add(struct buf *strings, const char *text)
{
    buf_add(strings, text, strlen(text) + 1);
}

/* Takes the first string of such a list, or returns NULL. */
static inline const char *strings_next(struct span *strings)
{
    const char *first = strings->len ? strings->data : NULL;
    if (first)
        *strings = span_skip(*strings, strlen(first) + 1);
    return first;
}

/* The last value of that name in a list of NAME=VALUE strings, or NULL. */
const char *strings_find_value(struct span variables, struct span name);

/* Little-endian integers and length-prefixed fields, as struct reader takes them apart. */
void buf_add_u8(struct buf *buf, uint8_t value);
void buf_add_u32(struct buf *buf, uint32_t value);
void buf_add_u64(struct buf *buf, uint64_t value);
void buf_add_field(struct buf *buf, struct span span);
