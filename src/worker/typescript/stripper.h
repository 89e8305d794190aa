/* The state of one typescript_strip() call, and the helpers that its visitors share. */
#pragma once

#include "worker/typescript/edit.h"
#include "worker/typescript/tree.h"
#include "worker/typescript/types.h"

#include <errno.h>

struct stripper {
    struct span source;
    bool is_module;
    struct syntax_error *error;

    struct type_reader types;
    struct buf nodes;
    struct edits edits;

    uint32_t decorated_end;   /* Of the last class that has decorators of its own. */
    unsigned namespace_count; /* 0 until collect_scopes() has run. */
    struct buf operator_runs;
    void *names; /* A search tree of struct name. */
};

/* What is known of a name in a scope. */
struct name {
    const void *scope; /* A node, an enum's first part, or the struct name of a namespace. */
    struct span text;
    const struct syntax_node *declaration; /* The enum, or the part of one, that declared it. */
    const struct syntax_node
        *last_reader;       /* The last part of an enum whose initialisers mention it. */
    struct name *innermost; /* See namespace_entry(). */
    unsigned number;        /* Of a namespace, from 1. */
    bool is_type;
    bool is_value;
    bool is_local;     /* It hides a namespace's export of the same name. */
    bool has_variable; /* An enum or a namespace of this name needs to declare none. */
};

/* Finds the name, or adds it with nothing known. NULL when memory runs out. */
struct name *name_add(struct stripper *stripper, const void *scope, struct span text);
struct name *name_find(const struct stripper *stripper, const void *scope, struct span text);

/* These set the error and return -EINVAL. */
int refuse(struct stripper *stripper, uint32_t offset, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int refuse_token(struct stripper *stripper, struct token token);
int refuse_at(struct stripper *stripper, uint32_t offset);
int refuse_as_too_complex(struct stripper *stripper);

/* Refuses unless the source from `start` to `end` is exactly one piece of that syntax. */
int check_type(struct stripper *stripper, enum type_syntax syntax, uint32_t start, uint32_t end);

static inline const struct syntax_node *root_of(const struct stripper *stripper)
{
    return buf_items(&stripper->nodes, struct syntax_node);
}

static inline bool has_budget(const struct stripper *stripper)
{
    return stripper->types.budget >= 0;
}

#define CLIMB_COST 2

/* The parent, paid from the budget: a walk to the root from every name would be quadratic. */
static inline const struct syntax_node *climb(struct stripper *stripper,
                                              const struct syntax_node *node)
{
    stripper->types.budget -= CLIMB_COST;
    return node_parent(node);
}

static inline struct span source_slice(const struct stripper *stripper, uint32_t start,
                                       uint32_t end)
{
    return (struct span){ stripper->source.data + start, end - start };
}

static inline struct span node_text(const struct stripper *stripper, const struct syntax_node *node)
{
    return source_slice(stripper, node->start, node->end);
}

/* Whether the node is one of these keywords or punctuators. NULL is not. */
static inline bool is_token(const struct stripper *stripper, const struct syntax_node *node,
                            const char *choices)
{
    return node && node->kind == NODE_TOKEN && text_among(node_text(stripper, node), choices);
}

const struct syntax_node *child_token(const struct stripper *stripper,
                                      const struct syntax_node *node, const char *choices);

static inline bool breaks_line(const struct stripper *stripper, uint32_t start, uint32_t end)
{
    return text_has_line_break(source_slice(stripper, start, end));
}

static inline void blank_node(struct stripper *stripper, const struct syntax_node *node)
{
    edit_blank(&stripper->edits, node->start, node->end);
}

/* Fills `nodes`. Returns 0, -ENOMEM or -EINVAL. */
int parse_source(struct stripper *stripper);

/*
 * A visitor checks one kind of node and edits its text. It returns a negative errno, or one of
 * these. Whatever it leaves in place the engine judges, so it need only refuse what its edits
 * would hide.
 */
enum {
    VISIT_CHILDREN,
    SKIP_CHILDREN
};
typedef int visitor(struct stripper *stripper, const struct syntax_node *node);

/* expression.c */
visitor visit_assertion, visit_assignment, visit_binary, visit_cast, visit_hidden, visit_token,
    visit_type_arguments;

/* function.c */
visitor visit_annotation, visit_block, visit_function_signature, visit_parameter,
    visit_type_parameters;
bool is_constructor(const struct stripper *stripper, const struct syntax_node *node);
bool is_parameter_property(const struct stripper *stripper, const struct syntax_node *parameter);
int check_overload(struct stripper *stripper, const struct syntax_node *signature,
                   const struct syntax_node *next);

/* class.c */
visitor visit_class, visit_class_body, visit_implements, visit_index_signature, visit_member;

/* declaration.c */
visitor visit_ambient, visit_declarator, visit_type_declaration;
const struct syntax_node *declaration_statement(const struct syntax_node *declaration);
void remove_declaration(struct stripper *stripper, const struct syntax_node *declaration);

/* module.c */
visitor visit_export, visit_import, visit_import_alias, visit_specifier;
int collect_module_names(struct stripper *stripper);

/* enum.c */
visitor visit_enum;

/* decorator.c. rewrite_decorated() takes a class or an export, and leaves a plain one alone. */
visitor rewrite_decorated, visit_decorator, visit_this;

/* namespace.c */
visitor visit_identifier, visit_namespace, visit_namespace_export;
const struct syntax_node *namespace_first_part(const struct syntax_node *namespace);

/*
 * Blanks an enum or a namespace up to its body, and declares its variable if it needs one. Adds the
 * expression for its object to `object`. Returns 0 or -ENOMEM.
 */
int open_object(struct stripper *stripper, const struct syntax_node *declaration, struct span name,
                struct buf *object);

/* scope.c */
int collect_scopes(struct stripper *stripper);
struct name *namespace_entry(struct stripper *stripper, const struct syntax_node *namespace);

/* The namespace that this declaration is an export of, or NULL. */
const struct syntax_node *exporting_namespace(const struct syntax_node *declaration);

/* The entry that merged declarations of this name share. NULL when memory runs out. */
struct name *declared_entry(struct stripper *stripper, const struct syntax_node *declaration,
                            struct span text);

/* The namespace whose export the identifier means, or NULL. */
const struct name *resolve_export(struct stripper *stripper, const struct syntax_node *identifier);
