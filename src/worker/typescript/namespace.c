/*
 * Namespaces. As in tsc's output, one that holds values is a function that fills an object:
 *
 *     namespace N {                   let N;(function($namespace$1){
 *         export let a = 1                ;0, $namespace$1.a = 1;
 *         export function f() {           function f() {
 *             return a                        return $namespace$1.a
 *         }                               };$namespace$1.f=f;
 *     }                               })(N||(N={}));
 *
 * One that holds only types is removed.
 */
#include "worker/typescript/stripper.h"

#define OBJECT "$namespace$%u"

int open_object(struct stripper *stripper, const struct syntax_node *declaration, struct span name,
                struct buf *object)
{
    const struct syntax_node *statement = declaration_statement(declaration);
    const struct syntax_node *namespace = exporting_namespace(declaration);
    struct name *entry = declared_entry(stripper, declaration, name);
    if (!entry)
        return -ENOMEM;

    /* The `export` of the declaration that has the variable covers the others. */
    uint32_t start = statement->start;
    if (namespace) {
        buf_printf(object, OBJECT ".", namespace_entry(stripper, namespace)->number);
    } else if (!entry->has_variable) {
        bool is_global = stripper->is_module && node_parent(statement)->kind == NODE_PROGRAM;
        start = declaration->start;
        edit_printf(&stripper->edits, start, "%s %.*s", is_global ? "var" : "let", SPAN_ARGS(name));
        entry->has_variable = true;
    }
    edit_blank(&stripper->edits, start, node_child(declaration, ROLE_BODY)->start);
    buf_add_span(object, name);
    return object->failed ? -ENOMEM : 0;
}

const struct syntax_node *namespace_first_part(const struct syntax_node *namespace)
{
    const struct syntax_node *part = node_child(namespace, ROLE_NAME);
    while (part->size > 1)
        part = node_first(part);
    return part;
}

/* Each part of a dotted name gets a function of its own, around the next one. */
static int rewrite_namespace(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *name = node_child(node, ROLE_NAME),
                             *part = namespace_first_part(node);

    auto_buf struct buf object = { 0 };
    if (open_object(stripper, node, node_text(stripper, part), &object) < 0)
        return -ENOMEM;
    const struct name *entry = declared_entry(stripper, node, node_text(stripper, part));
    while (entry && !object.failed) {
        bool is_last = part == name;
        edit_printf(&stripper->edits, node->start, ";(function(" OBJECT ")%s", entry->number,
                    is_last ? "" : "{");
        edit_close(&stripper->edits, node->end, "%s)(%s||(%s={}));", is_last ? "" : "}",
                   object.data, object.data);
        if (is_last)
            return VISIT_CHILDREN;

        part = node_parent(part);
        struct span text = node_text(stripper, node_last_token(part));
        buf_truncate(&object, 0);
        buf_printf(&object, OBJECT ".%.*s", entry->number, SPAN_ARGS(text));
        entry = name_add(stripper, entry, text);
    }
    return -ENOMEM;
}

int visit_namespace(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *name = node_child(node, ROLE_NAME);
    enum node_kind place = node_parent(declaration_statement(node))->kind;
    bool has_body = node_child(node, ROLE_BODY);
    if ((place != NODE_PROGRAM && place != NODE_BLOCK) ||
        breaks_line(stripper, node->start, name->start) ||
        (name->kind == NODE_STRING ? !node->is_ambient : !has_body))
        return refuse_at(stripper, name->start);

    struct token next = token_at(stripper->source, node->end);
    if (!has_body && !next.after_break && next.kind != TOKEN_END && !token_among(next, "; }"))
        return refuse_token(stripper, next);
    if (!node->holds_values || node->is_ambient) {
        remove_declaration(stripper, node);
        return VISIT_CHILDREN;
    }

    int result = collect_scopes(stripper);
    if (result < 0)
        return result;
    return rewrite_namespace(stripper, node);
}

int visit_namespace_export(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *namespace = node_parent(node_parent(node));
    const struct syntax_node *declaration = node_child(node, ROLE_DECLARATION);
    if (!declaration || child_token(stripper, node, "default"))
        return refuse(stripper, node->start, "a namespace can only export declarations");
    blank_node(stripper, child_token(stripper, node, "export"));

    switch (declaration->kind) {
    case NODE_VARIABLES:
        /* visit_identifier() turns the names into properties. The 0 lets a pattern come first. */
        blank_node(stripper, node_first(declaration));
        edit_insert(&stripper->edits, declaration->start, ";0,");
        edit_close(&stripper->edits, declaration->end, ";");
        break;
    case NODE_ABSTRACT_CLASS:
    case NODE_CLASS:
    case NODE_FUNCTION: {
        struct span name = node_text(stripper, node_child(declaration, ROLE_NAME));
        edit_close(&stripper->edits, node->end, ";" OBJECT ".%.*s=%.*s;",
                   namespace_entry(stripper, namespace)->number, SPAN_ARGS(name), SPAN_ARGS(name));
        break;
    }
    default:
        break;
    }
    return VISIT_CHILDREN;
}

int visit_identifier(struct stripper *stripper, const struct syntax_node *node)
{
    if (node->start < stripper->decorated_end && span_is(node_text(stripper, node), "this"))
        return visit_this(stripper, node);
    if (stripper->namespace_count == 0 || edit_is_blank(&stripper->edits, node->start))
        return SKIP_CHILDREN;
    const struct name *namespace = resolve_export(stripper, node);
    if (!namespace)
        return SKIP_CHILDREN;

    enum node_kind parent = node_parent(node)->kind;
    if (parent == NODE_OBJECT || (parent == NODE_OBJECT_PATTERN && node->role != ROLE_RIGHT))
        edit_printf(&stripper->edits, node->start, "%.*s:", SPAN_ARGS(node_text(stripper, node)));
    edit_printf(&stripper->edits, node->start, OBJECT ".", namespace->number);
    return SKIP_CHILDREN;
}
