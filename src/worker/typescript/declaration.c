/* Declarations that leave no code. The engine never sees their insides, so we judge those here. */
#include "worker/typescript/job.h"

/* The declaration with the `export` or `declare` in front of it. */
const struct node *declaration_statement(const struct node *declaration)
{
    for (;;) {
        const struct node *parent = node_parent(declaration);
        /* The grammar takes most namespaces for expressions. */
        if (parent->kind != NODE_EXPORT && parent->kind != NODE_AMBIENT &&
            parent->kind != NODE_EXPRESSION_STATEMENT)
            return declaration;
        declaration = parent;
    }
}

void remove_declaration(struct job *job, const struct node *declaration)
{
    const struct node *statement = declaration_statement(declaration);
    edit_remove(&job->edits, statement->start, statement->end);
}

int visit_type_declaration(struct job *job, const struct node *node)
{
    const struct node *last = node_last_token(node);
    uint32_t end = job_is_token(job, last, ";") ? last[-1].end : last->end;
    enum type_syntax syntax = node->kind == NODE_INTERFACE ? SYNTAX_INTERFACE : SYNTAX_ALIAS;
    int result = job_check_type(job, syntax, node->start, end);
    if (result < 0)
        return result;
    remove_declaration(job, node);
    return SKIP_CHILDREN;
}

int visit_ambient(struct job *job, const struct node *node)
{
    const struct node *declared = node_next(node_first(node));
    if (job_is_token(job, declared, "module") || declared->kind == NODE_AMBIENT ||
        job_breaks_line(job, node->start, declared->start))
        return job_refuse_at(job, declared->start);
    job->ambient_end = MAX(job->ambient_end, node->end);
    remove_declaration(job, node);
    return VISIT_CHILDREN;
}

static bool is_literal(const struct job *job, const struct node *value)
{
    if (value->kind == NODE_UNARY)
        return job_is_token(job, value + 1, "-") && value[2].kind == NODE_NUMBER;
    return value->kind == NODE_NUMBER || value->kind == NODE_STRING ||
           value->kind == NODE_TEMPLATE || text_among(job_text(job, value), "true false");
}

int visit_declarator(struct job *job, const struct node *node)
{
    const struct node *mark = node_next(node_first(node));
    if (job_is_token(job, mark, "!")) {
        if (job_breaks_line(job, node->start, mark->start))
            return job_refuse_at(job, mark->start);
        job_blank(job, mark);
    }

    const struct node *value = job_is_ambient(job, node) ? node_child(node, ROLE_VALUE) : NULL;
    if (value && (node_child(node, ROLE_TYPE) || !is_literal(job, value)))
        return job_refuse(job, value->start, "a declared variable cannot have this value");
    return VISIT_CHILDREN;
}

/* The statement without the `export` in front of it. */
const struct node *declaration_in(const struct node *statement)
{
    if (statement->kind == NODE_EXPRESSION_STATEMENT)
        return node_first(statement);
    const struct node *exported =
        statement->kind == NODE_EXPORT ? node_child(statement, ROLE_DECLARATION) : NULL;
    return exported ? exported : statement;
}

static bool is_allowed_in_namespace(const struct job *job, const struct node *statement)
{
    switch (declaration_in(statement)->kind) {
    case NODE_TOKEN:
    case NODE_INTERFACE:
    case NODE_NAMESPACE:
    case NODE_TYPE_ALIAS:
        return true;
    case NODE_ABSTRACT_CLASS:
    case NODE_CLASS:
    case NODE_ENUM:
    case NODE_EXPORT:
    case NODE_FUNCTION_SIGNATURE:
    case NODE_IMPORT:
    case NODE_IMPORT_ALIAS:
    case NODE_VARIABLES:
        return job_is_ambient(job, statement);
    default:
        return span_is(job_text(job, statement), ";");
    }
}

int visit_block(struct job *job, const struct node *node)
{
    enum node_kind owner = node_parent(node)->kind;
    bool is_ambient = job_is_ambient(job, node);
    if (owner != NODE_NAMESPACE && owner != NODE_AMBIENT)
        return is_ambient ? job_refuse(job, node->start, "a 'declare' cannot contain code")
                          : VISIT_CHILDREN;

    for (each_child(statement, node)) {
        if (!is_allowed_in_namespace(job, statement))
            return job_refuse(job, statement->start, "%s",
                              is_ambient ? "a 'declare' cannot contain code"
                                         : "namespaces that hold values are not supported: "
                                           "use an object");
    }
    return VISIT_CHILDREN;
}

int visit_namespace(struct job *job, const struct node *node)
{
    const struct node *name = node_child(node, ROLE_NAME);
    enum node_kind place = node_parent(declaration_statement(node))->kind;
    bool has_body = node_child(node, ROLE_BODY);
    if ((place != NODE_PROGRAM && place != NODE_BLOCK) ||
        job_breaks_line(job, node->start, name->start) ||
        (name->kind == NODE_STRING ? !job_is_ambient(job, node) : !has_body))
        return job_refuse_at(job, name->start);

    struct token next = token_at(job->source, node->end);
    if (!has_body && !next.after_break && next.kind != TOKEN_END && !token_among(next, "; }"))
        return job_refuse_token(job, next);
    remove_declaration(job, node);
    return VISIT_CHILDREN;
}
