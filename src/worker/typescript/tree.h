/* The syntax tree as one array in source order, where a parent or a sibling is one step away. */
#pragma once

#include "base/buf.h"

#include <tree_sitter/api.h>

enum node_kind {
    NODE_OTHER,
    NODE_TOKEN,  /* A keyword or a punctuator. */
    NODE_HIDDEN, /* A cast, type arguments or "!", as the scanner found them. */
    NODE_ABSTRACT_CLASS,
    NODE_AMBIENT,
    NODE_ANNOTATION,
    NODE_ARROW,
    NODE_ASSERTION,
    NODE_ASSIGNMENT,
    NODE_BINARY,
    NODE_BLOCK,
    NODE_CALL,
    NODE_CAST,
    NODE_CATCH,
    NODE_CLASS,
    NODE_CLASS_BODY,
    NODE_CLASS_EXPRESSION,
    NODE_COMMENT,
    NODE_DECLARATOR,
    NODE_DECORATOR,
    NODE_EMPTY_STATEMENT,
    NODE_ENUM,
    NODE_EXPORT,
    NODE_EXPRESSION_STATEMENT,
    NODE_EXTENDS,
    NODE_FIELD,
    NODE_FOR_IN,
    NODE_FUNCTION,
    NODE_FUNCTION_EXPRESSION,
    NODE_FUNCTION_SIGNATURE,
    NODE_HERITAGE,
    NODE_IDENTIFIER,
    NODE_IMPLEMENTS,
    NODE_IMPORT,
    NODE_IMPORT_ALIAS,
    NODE_IMPORT_CLAUSE,
    NODE_INDEX_SIGNATURE,
    NODE_INTERFACE,
    NODE_JUMP, /* return or throw */
    NODE_LABEL,
    NODE_MEMBER,
    NODE_METHOD,
    NODE_METHOD_SIGNATURE,
    NODE_MODIFIER,
    NODE_NAMESPACE,
    NODE_NON_NULL,
    NODE_NUMBER,
    NODE_OBJECT,
    NODE_OBJECT_PATTERN, /* The pattern, or a name in it with a default value. */
    NODE_PARAMETER,
    NODE_PARENTHESES,
    NODE_PRIVATE_NAME,
    NODE_PROGRAM,
    NODE_PROPERTY_NAME,
    NODE_REST,
    NODE_SPECIFIER,
    NODE_STATIC_BLOCK,
    NODE_STRING,
    NODE_SUBSCRIPT,
    NODE_SWITCH_CASE,
    NODE_TEMPLATE,
    NODE_THIS,
    NODE_TYPE_ALIAS,
    NODE_TYPE_ARGUMENTS,
    NODE_TYPE_PARAMETERS,
    NODE_UNARY,
    NODE_VARIABLES,
    NODE_YIELD,
    NODE_KIND_COUNT,
};

/* What a node is to its parent. */
enum node_role {
    ROLE_NONE,
    ROLE_BODY,
    ROLE_DECLARATION,
    ROLE_INDEX,
    ROLE_KEY,
    ROLE_KIND,
    ROLE_LEFT,
    ROLE_NAME,
    ROLE_OPERATOR,
    ROLE_PARAMETER,
    ROLE_PARAMETERS,
    ROLE_PATTERN,
    ROLE_RETURN_TYPE,
    ROLE_RIGHT,
    ROLE_SOURCE,
    ROLE_TYPE,
    ROLE_VALUE,
};

/* Comments are left out, and a node ends with its last token. */
struct syntax_node {
    uint32_t start;
    uint32_t end;
    uint32_t size; /* In nodes, with this one and all below it. */
    uint32_t up;   /* How far back the parent is. The root is its own parent. */
    uint8_t kind;
    uint8_t role;
    bool binds : 1;        /* Part of the names that a variable or a parameter declares. */
    bool is_ambient : 1;   /* Inside a `declare`. */
    bool holds_values : 1; /* A namespace that declares more than types. */
    bool exports_all : 1;  /* A namespace whose declarations are exports without saying so. */
};

#define each_child(child, parent)                                                                  \
    const struct syntax_node *(child) = node_first(parent);                                        \
    child;                                                                                         \
    (child) = node_next(child)

static inline const struct syntax_node *node_parent(const struct syntax_node *node)
{
    return node - node->up;
}

static inline const struct syntax_node *node_first(const struct syntax_node *node)
{
    return node->size > 1 ? node + 1 : NULL;
}

static inline const struct syntax_node *node_next(const struct syntax_node *node)
{
    return node->up + node->size < node_parent(node)->size ? node + node->size : NULL;
}

static inline const struct syntax_node *node_last_token(const struct syntax_node *node)
{
    return node + node->size - 1;
}

static inline bool node_is_function(const struct syntax_node *node)
{
    return node->kind == NODE_ARROW || node->kind == NODE_FUNCTION ||
           node->kind == NODE_FUNCTION_EXPRESSION || node->kind == NODE_METHOD;
}

/* The first child in a role or of a kind, or NULL. */
const struct syntax_node *node_child(const struct syntax_node *node, enum node_role role);
const struct syntax_node *node_child_of_kind(const struct syntax_node *node, enum node_kind kind);

/* The statement without the `export` in front of it. */
const struct syntax_node *declaration_in(const struct syntax_node *statement);

/* The outermost node that starts with this one and is not yet a statement. */
const struct syntax_node *node_outermost(const struct syntax_node *node);

/* Builds the tables that translate the grammar's numbers. It does nothing the second time. */
void tree_prepare(const TSLanguage *language);

/* Fills `nodes` with struct syntax_node, the root first. */
void tree_flatten(const TSTree *tree, struct buf *nodes);
