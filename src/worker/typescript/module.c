/*
 * Imports and exports. An import stays unless it says `type`, as under verbatimModuleSyntax. An
 * export of a name that this file declares only as a type goes, since the engine would refuse it.
 */
#include "worker/typescript/job.h"

static const struct node *root_of(const struct job *job)
{
    return buf_items(&job->nodes, struct node);
}

static int note_name(struct job *job, const struct node *node, bool is_type)
{
    struct name *name = job_name(job, root_of(job), job_text(job, node));
    if (!name)
        return -ENOMEM;
    name->is_type |= is_type;
    name->is_value |= !is_type;
    return 0;
}

static int note_imports(struct job *job, const struct node *statement)
{
    bool is_all_types = job_child_token(job, statement, "type");
    for (const struct node *node = statement; node <= node_last_token(statement); node++) {
        const struct node *parent = node_parent(node);
        if (node->kind != NODE_IDENTIFIER || (parent->kind == NODE_SPECIFIER && node_next(node)))
            continue;
        bool is_type = is_all_types || job_is_token(job, node_first(parent), "type");
        if (note_name(job, node, is_type) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Every variable counts, whatever its scope: keeping an export too many ends in an error. */
static int note_variables(struct job *job, const struct node *statement)
{
    for (const struct node *node = statement; node <= node_last_token(statement); node++) {
        if (node->kind == NODE_IDENTIFIER && node->binds && note_name(job, node, false) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int note_statement(struct job *job, const struct node *statement)
{
    const struct node *declaration = declaration_in(statement);
    switch (declaration->kind) {
    case NODE_IMPORT:
        return note_imports(job, declaration);
    case NODE_INTERFACE:
    case NODE_NAMESPACE:
    case NODE_TYPE_ALIAS:
        return note_name(job, node_child(declaration, ROLE_NAME), true);
    case NODE_ABSTRACT_CLASS:
    case NODE_CLASS:
    case NODE_ENUM:
    case NODE_FUNCTION:
        return note_name(job, node_child(declaration, ROLE_NAME), false);
    default:
        return note_variables(job, statement);
    }
}

int collect_module_names(struct job *job)
{
    for (each_child(statement, root_of(job))) {
        if (note_statement(job, statement) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Returns 1, 0 or -ENOMEM. */
static int names_only_a_type(struct job *job, const struct node *node)
{
    if (node->kind != NODE_IDENTIFIER)
        return 0;
    const struct name *name = job_name(job, root_of(job), job_text(job, node));
    return name ? name->is_type && !name->is_value : -ENOMEM;
}

static int check_placement(struct job *job, const struct node *node)
{
    const struct node *parent = node_parent(node);
    enum node_kind owner = node_parent(parent)->kind;
    if (parent->kind == NODE_PROGRAM ? job->is_module
                                     : owner == NODE_NAMESPACE || owner == NODE_AMBIENT)
        return 0;
    return job_refuse(job, node->start, "'%s' is only allowed at the top level of a module",
                      node->kind == NODE_IMPORT ? "import" : "export");
}

int visit_import_alias(struct job *job, const struct node *node)
{
    if (job_is_ambient(job, node))
        return SKIP_CHILDREN;
    return job_refuse(job, node->start, "'import name = ...' is not supported");
}

int visit_import(struct job *job, const struct node *node)
{
    if (node_child_of_kind(node, NODE_IMPORT_ALIAS))
        return visit_import_alias(job, node);
    int result = check_placement(job, node);
    if (result < 0)
        return result;

    const struct node *keyword = job_child_token(job, node, "type typeof");
    if (!keyword)
        return VISIT_CHILDREN;
    const struct node *clause = node_next(keyword);
    if (job_is_token(job, keyword, "typeof") || clause->kind != NODE_IMPORT_CLAUSE)
        return job_refuse_at(job, keyword->start);
    if (job_child_token(job, clause, ","))
        return job_refuse(job, clause->start,
                          "'import type' takes a default import or named ones, not both");
    remove_declaration(job, node);
    return VISIT_CHILDREN;
}

static int visit_default_export(struct job *job, const struct node *node)
{
    const struct node *value = node_child(node, ROLE_VALUE);
    if (value) {
        int is_type = names_only_a_type(job, value);
        if (is_type > 0)
            remove_declaration(job, node);
        return MIN(is_type, VISIT_CHILDREN);
    }

    const struct node *declaration = node_child(node, ROLE_DECLARATION);
    switch (declaration->kind) {
    case NODE_AMBIENT:
    case NODE_ENUM:
    case NODE_NAMESPACE:
    case NODE_TYPE_ALIAS:
        return job_refuse_at(job, declaration->start);
    default:
        return VISIT_CHILDREN;
    }
}

int visit_export(struct job *job, const struct node *node)
{
    const struct node *second = node_next(node_first(node));
    if (job_is_token(job, second, "= as") && !job_is_ambient(job, node))
        return job_refuse(job, node->start, "'export %s' is not supported",
                          job_is_token(job, second, "=") ? "=" : "as namespace");
    int result = check_placement(job, node);
    if (result < 0)
        return result;

    if (job_is_token(job, second, "default"))
        return visit_default_export(job, node);
    if (job_is_token(job, second, "type"))
        remove_declaration(job, node);
    return VISIT_CHILDREN;
}

int visit_specifier(struct job *job, const struct node *node)
{
    const struct node *first = node_first(node), *list = node_parent(node);
    const struct node *statement = node_parent(list);
    if (job_is_token(job, first, "typeof"))
        return job_refuse_at(job, first->start);

    int is_type = job_is_token(job, first, "type");
    if (!is_type && statement->kind == NODE_EXPORT && !node_child(statement, ROLE_SOURCE))
        is_type = names_only_a_type(job, first);
    if (is_type <= 0)
        return is_type;

    job_blank(job, node);
    if (job_is_token(job, node_next(node), ","))
        job_blank(job, node_next(node));
    return SKIP_CHILDREN;
}
