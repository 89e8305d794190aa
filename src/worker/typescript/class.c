/*
 * Class members and parameter properties. As tsc does for ES2022 and later, a field without a
 * value stays a field, and a parameter property is a field that the constructor assigns.
 */
#include "worker/typescript/stripper.h"

int visit_class(struct stripper *stripper, const struct syntax_node *node)
{
    if (node->kind == NODE_ABSTRACT_CLASS)
        blank_node(stripper, child_token(stripper, node, "abstract"));
    if (node_parent(node)->kind == NODE_EXPORT)
        return VISIT_CHILDREN;
    return rewrite_decorated(stripper, node);
}

int visit_implements(struct stripper *stripper, const struct syntax_node *node)
{
    int result = check_type(stripper, SYNTAX_IMPLEMENTS, node->start, node->end);
    if (result < 0)
        return result;
    blank_node(stripper, node);
    return SKIP_CHILDREN;
}

int visit_index_signature(struct stripper *stripper, const struct syntax_node *node)
{
    int result = check_type(stripper, SYNTAX_INDEX_SIGNATURE, node->start, node->end);
    if (result < 0)
        return result;
    edit_remove(&stripper->edits, node->start, node->end);
    return SKIP_CHILDREN;
}

static int blank_modifier(struct stripper *stripper, const struct syntax_node *member,
                          const struct syntax_node *modifier)
{
    const struct syntax_node *body = node_parent(member), *next = node_next(modifier);
    struct span text = node_text(stripper, modifier);
    if (body->kind != NODE_CLASS_BODY ||
        (text_among(text, "accessor readonly") && member->kind != NODE_FIELD))
        return refuse(stripper, modifier->start, "'%.*s' is not allowed here", SPAN_ARGS(text));
    if (span_is(text, "abstract") && node_parent(body)->kind != NODE_ABSTRACT_CLASS)
        return refuse(stripper, modifier->start, "an abstract member needs an abstract class");
    if (breaks_line(stripper, modifier->end, next->start))
        return refuse_at(stripper, next->start);

    /* The semicolon keeps `private [key]` or `private *run` from continuing the field above. */
    blank_node(stripper, modifier);
    if (modifier->start == member->start)
        edit_put(&stripper->edits, modifier->start, ';');
    return 0;
}

static int blank_mark(struct stripper *stripper, const struct syntax_node *member,
                      const struct syntax_node *mark)
{
    bool is_definite = is_token(stripper, mark, "!");
    if (node_parent(member)->kind != NODE_CLASS_BODY || is_constructor(stripper, member) ||
        (is_definite && (node_child(member, ROLE_VALUE) || !node_child(member, ROLE_TYPE))))
        return refuse_at(stripper, mark->start);
    blank_node(stripper, mark);
    return 0;
}

static const struct syntax_node *next_member(const struct stripper *stripper,
                                             const struct syntax_node *member)
{
    const struct syntax_node *next = node_next(member);
    if (is_token(stripper, next, ";"))
        next = node_next(next);
    while (next && next->kind == NODE_DECORATOR)
        next = node_next(next);
    return next;
}

static int remove_member(struct stripper *stripper, const struct syntax_node *member)
{
    const struct syntax_node *value = node_child(member, ROLE_VALUE);
    if (value)
        return refuse(stripper, value->start, "an abstract or declared field cannot have a value");
    if (member->kind == NODE_METHOD_SIGNATURE && !child_token(stripper, member, "abstract ?")) {
        int result = check_overload(stripper, member, next_member(stripper, member));
        if (result < 0)
            return result;
    }
    edit_remove(&stripper->edits, member->start, member->end);
    return VISIT_CHILDREN;
}

int visit_member(struct stripper *stripper, const struct syntax_node *node)
{
    for (each_child(child, node)) {
        int result = 0;
        if (child->kind == NODE_MODIFIER ||
            is_token(stripper, child, "abstract accessor declare readonly"))
            result = blank_modifier(stripper, node, child);
        else if (is_token(stripper, child, "? !"))
            result = blank_mark(stripper, node, child);
        if (result < 0)
            return result;
    }
    if (node->kind == NODE_METHOD_SIGNATURE || child_token(stripper, node, "abstract declare"))
        return remove_member(stripper, node);

    /* Without its type, a field named `get` or `static` would modify the member below it. */
    const struct syntax_node *name = node_child(node, ROLE_NAME);
    if (node->kind == NODE_FIELD && name->end < node->end && !node_child(node, ROLE_VALUE) &&
        !is_token(stripper, node_next(node), ";"))
        edit_insert(&stripper->edits, node->end, ";");
    return VISIT_CHILDREN;
}

static const struct syntax_node *find_super_call(const struct stripper *stripper,
                                                 const struct syntax_node *body)
{
    for (each_child(statement, body)) {
        if (statement->kind == NODE_EXPRESSION_STATEMENT && statement[1].kind == NODE_CALL &&
            span_is(node_text(stripper, statement + 2), "super"))
            return statement;
    }
    return NULL;
}

static bool is_derived(const struct syntax_node *class)
{
    const struct syntax_node *heritage = node_child_of_kind(class, NODE_HERITAGE);
    return heritage && node_child_of_kind(heritage, NODE_EXTENDS);
}

static int add_parameter_properties(struct stripper *stripper,
                                    const struct syntax_node *constructor)
{
    auto_buf struct buf fields = { 0 };
    auto_buf struct buf assignments = { 0 };
    for (each_child(parameter, node_child(constructor, ROLE_PARAMETERS))) {
        if (!is_parameter_property(stripper, parameter))
            continue;
        const struct syntax_node *pattern = node_child(parameter, ROLE_PATTERN);
        if (pattern->kind != NODE_IDENTIFIER)
            continue;
        struct span name = node_text(stripper, pattern);
        buf_printf(&fields, "%.*s;", SPAN_ARGS(name));
        buf_printf(&assignments, ";this.%.*s=%.*s;", SPAN_ARGS(name), SPAN_ARGS(name));
    }
    if (fields.failed || assignments.failed)
        return -ENOMEM;
    if (fields.len == 0)
        return 0;

    const struct syntax_node *class_body = node_parent(constructor);
    const struct syntax_node *body = node_child(constructor, ROLE_BODY);
    const struct syntax_node *before =
        is_derived(node_parent(class_body)) ? find_super_call(stripper, body) : node_first(body);
    if (!before)
        return refuse(stripper, constructor->start,
                      "parameter properties need a super() call at the top level of the "
                      "constructor");

    /* A decorated class has its brace rewritten, and its first member's code may come right after.
     */
    bool is_brace_rewritten = edit_is_blank(&stripper->edits, class_body->start);
    uint32_t top = is_brace_rewritten ? class_body->start : class_body->start + 1;
    edit_insert_span(&stripper->edits, top, buf_span(&fields));
    edit_insert_span(&stripper->edits, before->end, buf_span(&assignments));
    return 0;
}

int visit_class_body(struct stripper *stripper, const struct syntax_node *node)
{
    for (each_child(member, node)) {
        if (member->kind == NODE_METHOD && is_constructor(stripper, member))
            return add_parameter_properties(stripper, member);
    }
    return VISIT_CHILDREN;
}
