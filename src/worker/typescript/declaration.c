/* Declarations that leave no code. The engine never sees their insides, so we judge those here. */
#include "worker/typescript/stripper.h"

/* The declaration with the `export` or `declare` in front of it. */
const struct syntax_node *declaration_statement(const struct syntax_node *declaration)
{
    for (;;) {
        const struct syntax_node *parent = node_parent(declaration);
        /* The grammar takes most namespaces for expressions. */
        if (parent->kind != NODE_EXPORT && parent->kind != NODE_AMBIENT &&
            parent->kind != NODE_EXPRESSION_STATEMENT)
            return declaration;
        declaration = parent;
    }
}

void remove_declaration(struct stripper *stripper, const struct syntax_node *declaration)
{
    const struct syntax_node *statement = declaration_statement(declaration);
    edit_remove(&stripper->edits, statement->start, statement->end);
}

int visit_type_declaration(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *last = node_last_token(node);
    uint32_t end = is_token(stripper, last, ";") ? last[-1].end : last->end;
    enum type_syntax syntax = node->kind == NODE_INTERFACE ? SYNTAX_INTERFACE : SYNTAX_ALIAS;
    int result = check_type(stripper, syntax, node->start, end);
    if (result < 0)
        return result;
    remove_declaration(stripper, node);
    return SKIP_CHILDREN;
}

int visit_ambient(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *declared = node_next(node_first(node));
    if (is_token(stripper, declared, "module") || declared->kind == NODE_AMBIENT ||
        breaks_line(stripper, node->start, declared->start))
        return refuse_at(stripper, declared->start);
    remove_declaration(stripper, node);
    return VISIT_CHILDREN;
}

static bool is_literal(const struct stripper *stripper, const struct syntax_node *value)
{
    if (value->kind == NODE_UNARY)
        return is_token(stripper, value + 1, "-") && value[2].kind == NODE_NUMBER;
    return value->kind == NODE_NUMBER || value->kind == NODE_STRING ||
           value->kind == NODE_TEMPLATE || text_among(node_text(stripper, value), "true false");
}

int visit_declarator(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *mark = node_next(node_first(node));
    if (is_token(stripper, mark, "!")) {
        if (breaks_line(stripper, node->start, mark->start))
            return refuse_at(stripper, mark->start);
        blank_node(stripper, mark);
    }

    const struct syntax_node *value = node->is_ambient ? node_child(node, ROLE_VALUE) : NULL;
    if (value && (node_child(node, ROLE_TYPE) || !is_literal(stripper, value)))
        return refuse(stripper, value->start, "a declared variable cannot have this value");
    return VISIT_CHILDREN;
}

static bool is_allowed_in_declare(const struct syntax_node *statement)
{
    switch (declaration_in(statement)->kind) {
    case NODE_ABSTRACT_CLASS:
    case NODE_CLASS:
    case NODE_EMPTY_STATEMENT:
    case NODE_ENUM:
    case NODE_EXPORT:
    case NODE_FUNCTION_SIGNATURE:
    case NODE_IMPORT:
    case NODE_IMPORT_ALIAS:
    case NODE_INTERFACE:
    case NODE_NAMESPACE:
    case NODE_TOKEN:
    case NODE_TYPE_ALIAS:
    case NODE_VARIABLES:
        return true;
    default:
        return false;
    }
}

int visit_block(struct stripper *stripper, const struct syntax_node *node)
{
    if (!node->is_ambient)
        return VISIT_CHILDREN;
    enum node_kind owner = node_parent(node)->kind;
    if (owner != NODE_NAMESPACE && owner != NODE_AMBIENT)
        return refuse(stripper, node->start, "a 'declare' cannot contain code");

    for (each_child(statement, node)) {
        if (!is_allowed_in_declare(statement))
            return refuse(stripper, statement->start, "a 'declare' cannot contain code");
    }
    return VISIT_CHILDREN;
}
