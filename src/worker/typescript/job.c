#include "worker/typescript/job.h"

#include "base/text.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#define MAX_QUOTED_BYTES 40

static int compare_names(const void *left, const void *right)
{
    const struct name *a = left, *b = right;
    if (a->scope != b->scope)
        return a->scope < b->scope ? -1 : 1;
    if (a->text.len != b->text.len)
        return a->text.len < b->text.len ? -1 : 1;
    return memcmp(a->text.data, b->text.data, a->text.len);
}

/* A balanced tree, because the author of the names could choose them to collide in a hash. */
struct name *job_name(struct job *job, const struct node *scope, struct span text)
{
    auto_free struct name *name = malloc(sizeof(*name));
    if (!name)
        return NULL;
    *name = (struct name){ .scope = scope, .text = text };

    struct name **found = tsearch(name, &job->names, compare_names);
    if (!found)
        return NULL;
    return *found == name ? take_pointer(&name) : *found;
}

int job_refuse(struct job *job, uint32_t offset, const char *format, ...)
{
    job->error->at = position_after((struct position){ 1, 1 }, job_slice(job, 0, offset));

    va_list args;
    va_start(args, format);
    vsnprintf(job->error->message, sizeof(job->error->message), format, args);
    va_end(args);
    return -EINVAL;
}

int job_refuse_token(struct job *job, struct token token)
{
    if (token.kind == TOKEN_END)
        return job_refuse(job, token.start, "unexpected end of input");
    if (token.kind == TOKEN_STRING)
        return job_refuse(job, token.start, "unexpected string");

    char first = token.text.data[0];
    if (token.kind == TOKEN_INVALID && (first == '"' || first == '\''))
        return job_refuse(job, token.start, "unterminated string");
    if (token.kind == TOKEN_INVALID && first == '/')
        return job_refuse(job, token.start, "unterminated comment");
    if ((uint8_t)first < ' ' || first == '\x7f')
        return job_refuse(job, token.start, "unexpected character U+%04X", (unsigned)first);

    struct span quoted = utf8_cut(token.text, MAX_QUOTED_BYTES);
    return job_refuse(job, token.start, "unexpected '%.*s'", SPAN_ARGS(quoted));
}

int job_refuse_at(struct job *job, uint32_t offset)
{
    return job_refuse_token(job, token_at(job->source, offset));
}

int job_refuse_complexity(struct job *job)
{
    return job_refuse(job, 0, "the source is too complex to read as TypeScript");
}

int job_check_type(struct job *job, enum type_syntax syntax, uint32_t start, uint32_t end)
{
    struct type_match match = type_match(&job->types, syntax, start);
    if (!match.found || match.end < end)
        return job_refuse_token(job, match.next);
    return match.end > end ? job_refuse_at(job, end) : 0;
}

const struct node *job_child_token(const struct job *job, const struct node *node,
                                   const char *choices)
{
    for (each_child(child, node)) {
        if (job_is_token(job, child, choices))
            return child;
    }
    return NULL;
}
