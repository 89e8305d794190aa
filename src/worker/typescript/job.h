/* One call of typescript_strip(), as the files that do its parts share it. */
#pragma once

#include "worker/typescript/edit.h"
#include "worker/typescript/tree.h"
#include "worker/typescript/types.h"

#include <errno.h>

struct job {
    struct span source;
    bool is_module;
    struct syntax_error *error;

    struct type_reader types;
    struct buf nodes;
    struct edits edits;

    uint32_t ambient_end; /* Of the last `declare`. */
    struct buf operator_runs;
    void *names; /* A search tree of struct name. */
};

/* What is known of a name in a scope, which is a block, the program, or an enum's first part. */
struct name {
    const struct node *scope;
    struct span text;
    const struct node *declaration; /* The enum, or the part of one, that declared it. */
    const struct node *last_reader; /* The last part of an enum whose initialisers mention it. */
    bool is_type;
    bool is_value;
};

/* Finds the name, or adds it with nothing known. NULL when memory runs out. */
struct name *job_name(struct job *job, const struct node *scope, struct span text);

/* These set the error and return -EINVAL. */
int job_refuse(struct job *job, uint32_t offset, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int job_refuse_token(struct job *job, struct token token);
int job_refuse_at(struct job *job, uint32_t offset);
int job_refuse_complexity(struct job *job);

/* Refuses unless the source from `start` to `end` is exactly one piece of that syntax. */
int job_check_type(struct job *job, enum type_syntax syntax, uint32_t start, uint32_t end);

static inline struct span job_slice(const struct job *job, uint32_t start, uint32_t end)
{
    return (struct span){ job->source.data + start, end - start };
}

static inline struct span job_text(const struct job *job, const struct node *node)
{
    return job_slice(job, node->start, node->end);
}

/* Whether the node is one of these keywords or punctuators. NULL is not. */
static inline bool job_is_token(const struct job *job, const struct node *node, const char *choices)
{
    return node && node->kind == NODE_TOKEN && text_among(job_text(job, node), choices);
}

const struct node *job_child_token(const struct job *job, const struct node *node,
                                   const char *choices);

static inline bool job_breaks_line(const struct job *job, uint32_t start, uint32_t end)
{
    return text_has_line_break(job_slice(job, start, end));
}

static inline bool job_is_ambient(const struct job *job, const struct node *node)
{
    return node->start < job->ambient_end;
}

static inline void job_blank(struct job *job, const struct node *node)
{
    edit_blank(&job->edits, node->start, node->end);
}

/* Fills `nodes`. Returns 0, -ENOMEM or -EINVAL. */
int job_parse(struct job *job);

/*
 * A visitor checks one kind of node and edits its text. It returns a negative errno, or one of
 * these. Whatever it leaves in place the engine judges, so it need only refuse what its edits
 * would hide.
 */
enum {
    VISIT_CHILDREN,
    SKIP_CHILDREN
};
typedef int visitor(struct job *job, const struct node *node);

/* expression.c */
visitor visit_assertion, visit_assignment, visit_binary, visit_cast, visit_hidden, visit_token,
    visit_type_arguments;

/* function.c */
visitor visit_annotation, visit_block, visit_function_signature, visit_parameter,
    visit_type_parameters;
bool is_constructor(const struct job *job, const struct node *node);
bool is_parameter_property(const struct job *job, const struct node *parameter);
int check_overload(struct job *job, const struct node *signature, const struct node *next);

/* class.c */
visitor visit_abstract_class, visit_class_body, visit_decorator, visit_implements,
    visit_index_signature, visit_member;

/* declaration.c */
visitor visit_ambient, visit_declarator, visit_namespace, visit_type_declaration;
const struct node *declaration_statement(const struct node *declaration);
const struct node *declaration_in(const struct node *statement);
void remove_declaration(struct job *job, const struct node *declaration);

/* module.c */
visitor visit_export, visit_import, visit_import_alias, visit_specifier;
int collect_module_names(struct job *job);

/* enum.c */
visitor visit_enum;
