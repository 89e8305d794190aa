/* Annotations, type parameters, parameters and overloads. */
#include "worker/typescript/stripper.h"

static bool is_class_member(const struct syntax_node *node)
{
    return node_parent(node)->kind == NODE_CLASS_BODY;
}

bool is_constructor(const struct stripper *stripper, const struct syntax_node *node)
{
    return (node->kind == NODE_METHOD || node->kind == NODE_METHOD_SIGNATURE) &&
           is_class_member(node) && !child_token(stripper, node, "static") &&
           text_among(node_text(stripper, node_child(node, ROLE_NAME)),
                      "constructor 'constructor' \"constructor\"");
}

bool is_parameter_property(const struct stripper *stripper, const struct syntax_node *parameter)
{
    return parameter->kind == NODE_PARAMETER &&
           (parameter[1].kind == NODE_MODIFIER || is_token(stripper, parameter + 1, "readonly"));
}

int visit_annotation(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    bool is_return = node->role == ROLE_RETURN_TYPE;
    if (parent->kind == NODE_PARENTHESES)
        return refuse(stripper, node->start, "unexpected ':': a cast is written 'value as Type'");
    if (is_return && (is_constructor(stripper, parent) || child_token(stripper, parent, "set")))
        return refuse(stripper, node->start, "a constructor or a setter cannot have a return type");

    enum type_syntax syntax = is_return ? SYNTAX_RETURN_TYPE : SYNTAX_TYPE;
    int result = check_type(stripper, syntax, node->start + 1, node->end);
    if (result < 0)
        return result;
    blank_node(stripper, node);

    /* No line may end between ")" and "=>", so the parenthesis moves to where the type ended. */
    const struct syntax_node *paren = node - 1;
    if (parent->kind == NODE_ARROW && breaks_line(stripper, paren->end, node->end)) {
        blank_node(stripper, paren);
        edit_put(&stripper->edits, node->end - 1, ')');
    }
    return SKIP_CHILDREN;
}

int visit_type_parameters(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    if (is_constructor(stripper, parent) || child_token(stripper, parent, "get set"))
        return refuse(stripper, node->start,
                      "a constructor or an accessor cannot have type parameters");

    int result = check_type(stripper, SYNTAX_TYPE_PARAMETERS, node->start, node->end);
    if (result < 0)
        return result;
    blank_node(stripper, node);

    /* Nor between `async`, `return` or `yield` and "(", so that moves to where they started. */
    uint32_t paren = node_next(node)->start;
    if (parent->kind == NODE_ARROW && breaks_line(stripper, node->start, paren)) {
        edit_blank(&stripper->edits, paren, paren + 1);
        edit_put(&stripper->edits, node->start, '(');
    }
    return SKIP_CHILDREN;
}

static int blank_this_parameter(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *list = node_parent(node), *function = node_parent(list);
    const struct syntax_node *after_name = node_next(node + 1), *comma = node_next(node);
    if (node->up != 2 || node[1].role != ROLE_PATTERN || function->kind == NODE_ARROW ||
        is_constructor(stripper, function) ||
        (after_name && (after_name->kind != NODE_ANNOTATION || node_next(after_name))))
        return refuse(stripper, node->start, "a 'this' parameter is not allowed in this form");

    blank_node(stripper, node);
    if (is_token(stripper, comma, ","))
        blank_node(stripper, comma);
    return VISIT_CHILDREN;
}

int visit_parameter(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *function = node_parent(node_parent(node));
    const struct syntax_node *pattern = node_child(node, ROLE_PATTERN);
    const struct syntax_node *value = node_child(node, ROLE_VALUE);
    const struct syntax_node *mark = child_token(stripper, node, "?");
    bool has_body =
        function->kind != NODE_FUNCTION_SIGNATURE && function->kind != NODE_METHOD_SIGNATURE;

    if (span_is(node_text(stripper, pattern), "this"))
        return blank_this_parameter(stripper, node);
    if (value && !has_body)
        return refuse(stripper, value->start, "a signature cannot have default values");
    if (mark && (value || pattern->kind == NODE_REST))
        return refuse(stripper, mark->start,
                      "a rest parameter or one with a default value cannot take '?'");
    if (mark)
        blank_node(stripper, mark);

    if (!is_parameter_property(stripper, node))
        return VISIT_CHILDREN;
    if (!has_body || !is_constructor(stripper, function))
        return refuse(stripper, node->start,
                      "a parameter property is only allowed in a constructor with a body");
    if (pattern->kind != NODE_IDENTIFIER)
        return refuse(stripper, pattern->start, "a parameter property must be a plain name");
    if (breaks_line(stripper, node->start, pattern->start))
        return refuse_at(stripper, pattern->start);
    edit_blank(&stripper->edits, node->start, pattern->start);
    return VISIT_CHILDREN;
}

/* Without this check, a function that lost its body would vanish and the rest would run. */
int check_overload(struct stripper *stripper, const struct syntax_node *signature,
                   const struct syntax_node *next)
{
    if (signature->is_ambient)
        return 0;
    if (next && next->kind == NODE_EXPORT)
        next = node_child(next, ROLE_DECLARATION);

    enum node_kind with_body = is_class_member(signature) ? NODE_METHOD : NODE_FUNCTION;
    const struct syntax_node *name = node_child(signature, ROLE_NAME);
    if (next && (next->kind == signature->kind || next->kind == with_body) &&
        span_equal(node_text(stripper, name), node_text(stripper, node_child(next, ROLE_NAME))))
        return 0;
    return refuse(stripper, name->start, "this signature is not followed by an implementation");
}

int visit_function_signature(struct stripper *stripper, const struct syntax_node *node)
{
    int result = check_overload(stripper, node, node_next(declaration_statement(node)));
    if (result < 0)
        return result;
    remove_declaration(stripper, node);
    return VISIT_CHILDREN;
}
