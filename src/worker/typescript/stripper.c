/* The table of names and the syntax errors, which all visitors share. */
#include "worker/typescript/stripper.h"

#include "base/text.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#define MAX_QUOTED_BYTES 40

static int compare_names(const void *left, const void *right)
{
    const struct name *a = left, *b = right;
    if (a->scope != b->scope)
        return (uintptr_t)a->scope < (uintptr_t)b->scope ? -1 : 1;
    if (a->text.len != b->text.len)
        return a->text.len < b->text.len ? -1 : 1;
    return memcmp(a->text.data, b->text.data, a->text.len);
}

/* A balanced tree, because the author of the names could choose them to collide in a hash. */
struct name *name_add(struct stripper *stripper, const void *scope, struct span text)
{
    auto_free struct name *name = malloc(sizeof(*name));
    if (!name)
        return NULL;
    *name = (struct name){ .scope = scope, .text = text };

    struct name **found = tsearch(name, &stripper->names, compare_names);
    if (!found)
        return NULL;
    return *found == name ? take_pointer(&name) : *found;
}

struct name *name_find(const struct stripper *stripper, const void *scope, struct span text)
{
    struct name **found =
        tfind(&(struct name){ .scope = scope, .text = text }, &stripper->names, compare_names);
    return found ? *found : NULL;
}

int refuse(struct stripper *stripper, uint32_t offset, const char *format, ...)
{
    stripper->error->at =
        position_after((struct position){ 1, 1 }, source_slice(stripper, 0, offset));

    va_list args;
    va_start(args, format);
    vsnprintf(stripper->error->message, sizeof(stripper->error->message), format, args);
    va_end(args);
    return -EINVAL;
}

int refuse_token(struct stripper *stripper, struct token token)
{
    if (token.kind == TOKEN_END)
        return refuse(stripper, token.start, "unexpected end of input");
    if (token.kind == TOKEN_STRING)
        return refuse(stripper, token.start, "unexpected string");

    char first = token.text.data[0];
    if (token.kind == TOKEN_INVALID && (first == '"' || first == '\''))
        return refuse(stripper, token.start, "unterminated string");
    if (token.kind == TOKEN_INVALID && first == '/')
        return refuse(stripper, token.start, "unterminated comment");
    if ((uint8_t)first < ' ' || first == '\x7f')
        return refuse(stripper, token.start, "unexpected character U+%04X", (unsigned)first);

    struct span quoted = utf8_cut(token.text, MAX_QUOTED_BYTES);
    return refuse(stripper, token.start, "unexpected '%.*s'", SPAN_ARGS(quoted));
}

int refuse_at(struct stripper *stripper, uint32_t offset)
{
    return refuse_token(stripper, token_at(stripper->source, offset));
}

int refuse_as_too_complex(struct stripper *stripper)
{
    return refuse(stripper, 0, "the source is too complex to read as TypeScript");
}

int check_type(struct stripper *stripper, enum type_syntax syntax, uint32_t start, uint32_t end)
{
    struct type_match match = type_match(&stripper->types, syntax, start);
    if (!match.found || match.end < end)
        return refuse_token(stripper, match.next);
    return match.end > end ? refuse_at(stripper, end) : 0;
}

const struct syntax_node *child_token(const struct stripper *stripper,
                                      const struct syntax_node *node, const char *choices)
{
    for (each_child(child, node)) {
        if (is_token(stripper, child, choices))
            return child;
    }
    return NULL;
}
