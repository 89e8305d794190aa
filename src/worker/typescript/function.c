/* Annotations, type parameters, parameters and overloads. */
#include "worker/typescript/job.h"

static bool is_class_member(const struct node *node)
{
    return node_parent(node)->kind == NODE_CLASS_BODY;
}

bool is_constructor(const struct job *job, const struct node *node)
{
    return (node->kind == NODE_METHOD || node->kind == NODE_METHOD_SIGNATURE) &&
           is_class_member(node) && !job_child_token(job, node, "static") &&
           text_among(job_text(job, node_child(node, ROLE_NAME)),
                      "constructor 'constructor' \"constructor\"");
}

bool is_parameter_property(const struct job *job, const struct node *parameter)
{
    return parameter->kind == NODE_PARAMETER &&
           (parameter[1].kind == NODE_MODIFIER || job_is_token(job, parameter + 1, "readonly"));
}

int visit_annotation(struct job *job, const struct node *node)
{
    const struct node *parent = node_parent(node);
    bool is_return = node->role == ROLE_RETURN_TYPE;
    if (parent->kind == NODE_PARENTHESES)
        return job_refuse(job, node->start, "unexpected ':': a cast is written 'value as Type'");
    if (is_return && (is_constructor(job, parent) || job_child_token(job, parent, "set")))
        return job_refuse(job, node->start, "a constructor or a setter cannot have a return type");

    enum type_syntax syntax = is_return ? SYNTAX_RETURN_TYPE : SYNTAX_TYPE;
    int result = job_check_type(job, syntax, node->start + 1, node->end);
    if (result < 0)
        return result;
    job_blank(job, node);

    /* No line may end between ")" and "=>", so the parenthesis moves to where the type ended. */
    const struct node *paren = node - 1;
    if (parent->kind == NODE_ARROW && job_breaks_line(job, paren->end, node->end)) {
        job_blank(job, paren);
        edit_put(&job->edits, node->end - 1, ')');
    }
    return SKIP_CHILDREN;
}

int visit_type_parameters(struct job *job, const struct node *node)
{
    const struct node *parent = node_parent(node);
    if (is_constructor(job, parent) || job_child_token(job, parent, "get set"))
        return job_refuse(job, node->start,
                          "a constructor or an accessor cannot have type parameters");

    int result = job_check_type(job, SYNTAX_TYPE_PARAMETERS, node->start, node->end);
    if (result < 0)
        return result;
    job_blank(job, node);

    /* Nor between `async`, `return` or `yield` and "(", so that moves to where they started. */
    uint32_t paren = node_next(node)->start;
    if (parent->kind == NODE_ARROW && job_breaks_line(job, node->start, paren)) {
        edit_blank(&job->edits, paren, paren + 1);
        edit_put(&job->edits, node->start, '(');
    }
    return SKIP_CHILDREN;
}

static int blank_this_parameter(struct job *job, const struct node *node)
{
    const struct node *list = node_parent(node), *function = node_parent(list);
    const struct node *after_name = node_next(node + 1), *comma = node_next(node);
    if (node->up != 2 || node[1].role != ROLE_PATTERN || function->kind == NODE_ARROW ||
        is_constructor(job, function) ||
        (after_name && (after_name->kind != NODE_ANNOTATION || node_next(after_name))))
        return job_refuse(job, node->start, "a 'this' parameter is not allowed in this form");

    job_blank(job, node);
    if (job_is_token(job, comma, ","))
        job_blank(job, comma);
    return VISIT_CHILDREN;
}

int visit_parameter(struct job *job, const struct node *node)
{
    const struct node *function = node_parent(node_parent(node));
    const struct node *pattern = node_child(node, ROLE_PATTERN);
    const struct node *value = node_child(node, ROLE_VALUE);
    const struct node *mark = job_child_token(job, node, "?");
    bool has_body =
        function->kind != NODE_FUNCTION_SIGNATURE && function->kind != NODE_METHOD_SIGNATURE;

    if (span_is(job_text(job, pattern), "this"))
        return blank_this_parameter(job, node);
    if (value && !has_body)
        return job_refuse(job, value->start, "a signature cannot have default values");
    if (mark && (value || pattern->kind == NODE_REST))
        return job_refuse(job, mark->start,
                          "a rest parameter or one with a default value cannot take '?'");
    if (mark)
        job_blank(job, mark);

    if (!is_parameter_property(job, node))
        return VISIT_CHILDREN;
    if (!has_body || !is_constructor(job, function))
        return job_refuse(job, node->start,
                          "a parameter property is only allowed in a constructor with a body");
    if (pattern->kind != NODE_IDENTIFIER)
        return job_refuse(job, pattern->start, "a parameter property must be a plain name");
    if (job_breaks_line(job, node->start, pattern->start))
        return job_refuse_at(job, pattern->start);
    edit_blank(&job->edits, node->start, pattern->start);
    return VISIT_CHILDREN;
}

/* Without this check, a function that lost its body would vanish and the rest would run. */
int check_overload(struct job *job, const struct node *signature, const struct node *next)
{
    if (job_is_ambient(job, signature))
        return 0;
    if (next && next->kind == NODE_EXPORT)
        next = node_child(next, ROLE_DECLARATION);

    enum node_kind with_body = is_class_member(signature) ? NODE_METHOD : NODE_FUNCTION;
    const struct node *name = node_child(signature, ROLE_NAME);
    if (next && (next->kind == signature->kind || next->kind == with_body) &&
        span_equal(job_text(job, name), job_text(job, node_child(next, ROLE_NAME))))
        return 0;
    return job_refuse(job, name->start, "this signature is not followed by an implementation");
}

int visit_function_signature(struct job *job, const struct node *node)
{
    int result = check_overload(job, node, node_next(declaration_statement(node)));
    if (result < 0)
        return result;
    remove_declaration(job, node);
    return VISIT_CHILDREN;
}
