/*
 * Imports and exports. An import stays unless it says `type`, as under verbatimModuleSyntax. An
 * export of a name that this file declares only as a type goes, since the engine would refuse it.
 */
#include "worker/typescript/stripper.h"

static int note_name(struct stripper *stripper, const struct syntax_node *node, bool is_type)
{
    struct name *name = name_add(stripper, root_of(stripper), node_text(stripper, node));
    if (!name)
        return -ENOMEM;
    name->is_type |= is_type;
    name->is_value |= !is_type;
    return 0;
}

static int note_imports(struct stripper *stripper, const struct syntax_node *statement)
{
    bool is_all_types = child_token(stripper, statement, "type");
    for (const struct syntax_node *node = statement; node <= node_last_token(statement); node++) {
        const struct syntax_node *parent = node_parent(node);
        if (node->kind != NODE_IDENTIFIER || (parent->kind == NODE_SPECIFIER && node_next(node)))
            continue;
        bool is_type = is_all_types || is_token(stripper, node_first(parent), "type");
        if (note_name(stripper, node, is_type) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Every variable counts, whatever its scope: keeping an export too many ends in an error. */
static int note_variables(struct stripper *stripper, const struct syntax_node *statement)
{
    for (const struct syntax_node *node = statement; node <= node_last_token(statement); node++) {
        if (node->kind == NODE_IDENTIFIER && node->binds && note_name(stripper, node, false) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int note_statement(struct stripper *stripper, const struct syntax_node *statement)
{
    const struct syntax_node *declaration = declaration_in(statement);
    switch (declaration->kind) {
    case NODE_IMPORT:
        return note_imports(stripper, declaration);
    case NODE_INTERFACE:
    case NODE_TYPE_ALIAS:
        return note_name(stripper, node_child(declaration, ROLE_NAME), true);
    case NODE_NAMESPACE:
        return note_name(stripper, namespace_first_part(declaration), !declaration->holds_values);
    case NODE_ABSTRACT_CLASS:
    case NODE_CLASS:
    case NODE_ENUM:
    case NODE_FUNCTION:
        return note_name(stripper, node_child(declaration, ROLE_NAME), false);
    default:
        return note_variables(stripper, statement);
    }
}

int collect_module_names(struct stripper *stripper)
{
    for (each_child(statement, root_of(stripper))) {
        if (note_statement(stripper, statement) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Returns 1, 0 or -ENOMEM. */
static int names_only_a_type(struct stripper *stripper, const struct syntax_node *node)
{
    if (node->kind != NODE_IDENTIFIER)
        return 0;
    const struct name *name = name_add(stripper, root_of(stripper), node_text(stripper, node));
    return name ? name->is_type && !name->is_value : -ENOMEM;
}

static int check_placement(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    enum node_kind owner = node_parent(parent)->kind;
    if (parent->kind == NODE_PROGRAM && stripper->is_module)
        return 0;
    if (owner == NODE_NAMESPACE || owner == NODE_AMBIENT)
        return 0;
    return refuse(stripper, node->start, "'%s' is only allowed at the top level of a module",
                  node->kind == NODE_IMPORT ? "import" : "export");
}

int visit_import_alias(struct stripper *stripper, const struct syntax_node *node)
{
    if (node->is_ambient)
        return SKIP_CHILDREN;
    return refuse(stripper, node->start, "'import name = ...' is not supported");
}

int visit_import(struct stripper *stripper, const struct syntax_node *node)
{
    if (node_child_of_kind(node, NODE_IMPORT_ALIAS))
        return visit_import_alias(stripper, node);
    int result = check_placement(stripper, node);
    if (result < 0)
        return result;

    const struct syntax_node *keyword = child_token(stripper, node, "type typeof");
    if (!keyword)
        return VISIT_CHILDREN;
    const struct syntax_node *clause = node_next(keyword);
    if (is_token(stripper, keyword, "typeof") || clause->kind != NODE_IMPORT_CLAUSE)
        return refuse_at(stripper, keyword->start);
    if (child_token(stripper, clause, ","))
        return refuse(stripper, clause->start,
                      "'import type' takes a default import or named ones, not both");
    remove_declaration(stripper, node);
    return VISIT_CHILDREN;
}

static int visit_default_export(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *value = node_child(node, ROLE_VALUE);
    if (value) {
        int is_type = names_only_a_type(stripper, value);
        if (is_type > 0)
            remove_declaration(stripper, node);
        return MIN(is_type, VISIT_CHILDREN);
    }

    const struct syntax_node *declaration = node_child(node, ROLE_DECLARATION);
    switch (declaration->kind) {
    case NODE_AMBIENT:
    case NODE_ENUM:
    case NODE_NAMESPACE:
    case NODE_TYPE_ALIAS:
        return refuse_at(stripper, declaration->start);
    default:
        return VISIT_CHILDREN;
    }
}

int visit_export(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *second = node_next(node_first(node));
    if (is_token(stripper, second, "= as") && !node->is_ambient)
        return refuse(stripper, node->start, "'export %s' is not supported",
                      is_token(stripper, second, "=") ? "=" : "as namespace");
    int result = check_placement(stripper, node);
    if (result < 0)
        return result;

    if (node_parent(node_parent(node))->holds_values && !node->is_ambient)
        result = visit_namespace_export(stripper, node);
    else if (is_token(stripper, second, "default"))
        result = visit_default_export(stripper, node);
    else if (is_token(stripper, second, "type"))
        remove_declaration(stripper, node);
    if (result < 0)
        return result;

    /* Not left to the class's own visit, which comes after that of decorators before `export`. */
    return rewrite_decorated(stripper, node);
}

int visit_specifier(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *first = node_first(node), *list = node_parent(node);
    const struct syntax_node *statement = node_parent(list);
    if (is_token(stripper, first, "typeof"))
        return refuse_at(stripper, first->start);

    int is_type = is_token(stripper, first, "type");
    if (!is_type && statement->kind == NODE_EXPORT && !node_child(statement, ROLE_SOURCE))
        is_type = names_only_a_type(stripper, first);
    if (is_type <= 0)
        return is_type;

    blank_node(stripper, node);
    if (is_token(stripper, node_next(node), ","))
        blank_node(stripper, node_next(node));
    return SKIP_CHILDREN;
}
