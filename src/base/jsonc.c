#include "base/jsonc.h"

/* Zero unless the text starts with a whole comment. */
static size_t comment_len(struct span text)
{
    size_t len = 0;
    if (span_starts(text, "//")) {
        while (len < text.len && text.data[len] != '\n' && text.data[len] != '\r')
            len++;
    } else if (span_starts(text, "/*")) {
        const char *end = memmem(text.data + 2, text.len - 2, "*/", 2);
        len = end ? (size_t)(end - text.data) + 2 : 0;
    }
    return len;
}

/* The length of the string that the text starts with, or else 1. */
static size_t token_len(struct span text)
{
    if (text.data[0] != '"')
        return 1;
    size_t len = 1;
    while (len < text.len && text.data[len] != '"')
        len += text.data[len] == '\\' ? 2 : 1;
    return MIN(len + 1, text.len);
}

static void add_blanks(struct buf *out, struct span comment)
{
    for (size_t i = 0; i < comment.len; i++) {
        bool continues_character = (comment.data[i] & 0xc0) == 0x80;
        if (!continues_character)
            buf_add_char(out, comment.data[i] == '\n' ? '\n' : ' ');
    }
}

void jsonc_to_json(struct span text, struct buf *out)
{
    char previous = '['; /* The start of the last token. */
    size_t comma_at = 0; /* In `out`, if that token is a comma after a value. */
    while (text.len && !out->failed) {
        size_t len = comment_len(text);
        if (len) {
            add_blanks(out, (struct span){ text.data, len });
            text = span_skip(text, len);
            continue;
        }
        /* Nothing after a comment that never ends can be valid. */
        len = span_starts(text, "/*") ? text.len : token_len(text);
        char c = text.data[0];
        if (comma_at && (c == '}' || c == ']'))
            out->data[comma_at] = ' ';
        if (!strchr(" \t\r\n", c)) {
            comma_at = c == ',' && !strchr("[{,:", previous) ? out->len : 0;
            previous = c;
        }
        buf_add(out, text.data, len);
        text = span_skip(text, len);
    }
}
