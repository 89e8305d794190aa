#include "image/dockerfile.h"
#include "image/dockerfile_lexer.h"

#include <ctype.h>

enum {
    MAX_NESTING = 16,
    MAX_EXPANDED_BYTES = 64 * 1024
};

struct expansion {
    struct span variables, rest;
    char escape;
    struct error *err;
};

static bool accept(struct expansion *expansion, char c)
{
    if (!expansion->rest.len || expansion->rest.data[0] != c)
        return false;
    expansion->rest = span_skip(expansion->rest, 1);
    return true;
}

static struct span take_name(struct expansion *expansion)
{
    struct span name = { expansion->rest.data, 0 };
    while (name.len < expansion->rest.len &&
           (isalnum((uint8_t)name.data[name.len]) || name.data[name.len] == '_'))
        name.len++;
    expansion->rest = span_skip(expansion->rest, name.len);
    return name;
}

static int expand(struct expansion *expansion, unsigned depth, struct buf *out);

/* After "${". */
static int expand_braces(struct expansion *expansion, unsigned depth, struct buf *out)
{
    struct span name = take_name(expansion);
    const char *value = strings_find_value(expansion->variables, name);
    if (accept(expansion, '}')) {
        buf_add_str(out, value ?: "");
        return 0;
    }

    bool needs_text = accept(expansion, ':');
    bool is_set = value && (value[0] || !needs_text);
    bool is_default = accept(expansion, '-');
    if (depth == MAX_NESTING || (!is_default && !accept(expansion, '+')))
        return fail(expansion->err, ERR_UNSUPPORTED,
                    "an image's name can use only ${NAME}, ${NAME:-WORD} and ${NAME:+WORD}");

    auto_buf struct buf word = { 0 };
    int rc = expand(expansion, depth + 1, &word);
    if (rc < 0)
        return rc;
    if (is_default && is_set)
        buf_add_str(out, value);
    else if (is_default || is_set)
        buf_add_span(out, buf_span(&word));
    return word.failed ? fail_memory(expansion->err) : 0;
}

/* After "$". */
static int expand_variable(struct expansion *expansion, unsigned depth, struct buf *out)
{
    if (accept(expansion, '{'))
        return expand_braces(expansion, depth, out);

    struct span name = take_name(expansion);
    const char *value = name.len ? strings_find_value(expansion->variables, name) : "$";
    buf_add_str(out, value ?: "");
    return 0;
}

/* To the end of the word, or at any depth but zero to the closing brace. */
static int expand(struct expansion *expansion, unsigned depth, struct buf *out)
{
    char quote = '\0';
    while (expansion->rest.len) {
        struct span after_break = dockerfile_skip_break(expansion->rest, expansion->escape);
        if (after_break.len < expansion->rest.len) {
            expansion->rest = after_break;
            continue;
        }

        char c = expansion->rest.data[0];
        accept(expansion, c);
        if (depth && !quote && c == '}')
            return 0;

        int rc = 0;
        if (quote ? c == quote : c == '"' || c == '\'') {
            quote = (char)(quote ? '\0' : c);
        } else if (quote != '\'' && c == '$') {
            rc = expand_variable(expansion, depth, out);
        } else if (quote != '\'' && c == expansion->escape && expansion->rest.len) {
            buf_add_char(out, expansion->rest.data[0]);
            expansion->rest = span_skip(expansion->rest, 1);
        } else {
            buf_add_char(out, c);
        }
        if (rc < 0)
            return rc;
        if (out->len > MAX_EXPANDED_BYTES)
            return fail(expansion->err, ERR_TOO_LARGE, "a value is over %d KiB",
                        MAX_EXPANDED_BYTES >> 10);
    }
    return depth ? fail(expansion->err, ERR_INVALID, "a ${ lacks its }") : 0;
}

int dockerfile_expand(struct span variables, char escape, struct span word, struct buf *out,
                      struct error *err)
{
    struct expansion expansion = { variables, word, escape, err };
    int rc = expand(&expansion, 0, out);
    return rc == 0 && out->failed ? fail_memory(err) : rc;
}
