/*
 * Finds what each name is declared as, so that a namespace's exports can be read from its object.
 *
 * A local name is filed under the node that is its scope. An export is filed under the entry of its
 * namespace, which all declarations of that namespace share. Only a source with a namespace that
 * holds values pays for any of this.
 */
#include "worker/typescript/stripper.h"

/* The scope that lists the exports of all namespaces, which spares other names the search. */
#define ANY_NAMESPACE NULL

const struct syntax_node *exporting_namespace(const struct syntax_node *declaration)
{
    const struct syntax_node *statement = declaration_statement(declaration);
    const struct syntax_node *owner = node_parent(node_parent(statement));
    bool is_export = statement->kind == NODE_EXPORT || owner->exports_all;
    return is_export && owner->kind == NODE_NAMESPACE ? owner : NULL;
}

/* The entry for the last part of a namespace's name, which its node files under an empty name. */
struct name *namespace_entry(struct stripper *stripper, const struct syntax_node *namespace)
{
    return name_find(stripper, namespace, span_of(""))->innermost;
}

static const struct syntax_node *block_of(const struct syntax_node *declaration)
{
    const struct syntax_node *block = node_parent(declaration_statement(declaration));
    return block->kind == NODE_SWITCH_CASE ? node_parent(block) : block;
}

struct name *declared_entry(struct stripper *stripper, const struct syntax_node *declaration,
                            struct span text)
{
    const struct syntax_node *namespace = exporting_namespace(declaration);
    if (namespace)
        return name_add(stripper, namespace_entry(stripper, namespace), text);
    return name_add(stripper, block_of(declaration), text);
}

/* The block that a `var` at `node` belongs to. */
static const struct syntax_node *function_body(struct stripper *stripper,
                                               const struct syntax_node *node)
{
    for (; node->up > 0; node = climb(stripper, node)) {
        const struct syntax_node *parent = node_parent(node);
        if (node_is_function(parent) || parent->kind == NODE_NAMESPACE ||
            parent->kind == NODE_STATIC_BLOCK)
            break;
    }
    return node;
}

static int add_local(struct stripper *stripper, const struct syntax_node *scope, struct span text)
{
    struct name *entry = name_add(stripper, scope, text);
    if (!entry)
        return -ENOMEM;
    entry->is_local = true;
    return 0;
}

static int add_export(struct stripper *stripper, const struct name *namespace, struct span text)
{
    struct name *entry = name_add(stripper, namespace, text);
    if (!entry || !name_add(stripper, ANY_NAMESPACE, text))
        return -ENOMEM;
    entry->is_value = true;
    return 0;
}

static int add_declaration(struct stripper *stripper, const struct syntax_node *declaration,
                           struct span text)
{
    const struct syntax_node *namespace = exporting_namespace(declaration);
    if (namespace)
        return add_export(stripper, namespace_entry(stripper, namespace), text);
    return add_local(stripper, block_of(declaration), text);
}

/* An exported class or function keeps its own variable, and the namespace gets a copy. */
static int add_class_or_function(struct stripper *stripper, const struct syntax_node *declaration,
                                 struct span text)
{
    if (declaration->kind != NODE_FUNCTION_SIGNATURE &&
        node_parent(declaration)->kind != NODE_AMBIENT) {
        struct name *entry = name_add(stripper, block_of(declaration), text);
        if (!entry)
            return -ENOMEM;
        entry->is_local = entry->has_variable = true;
    }
    return add_declaration(stripper, declaration, text);
}

static int add_variable(struct stripper *stripper, const struct syntax_node *identifier)
{
    struct span text = node_text(stripper, identifier);
    const struct syntax_node *owner = identifier;
    while (owner->binds)
        owner = climb(stripper, owner);

    if (owner->kind == NODE_PARAMETER)
        return add_local(stripper, node_parent(node_parent(owner)), text);
    if (owner->kind == NODE_DECLARATOR)
        owner = node_parent(owner);
    const struct syntax_node *keyword =
        owner->kind == NODE_FOR_IN ? node_child(owner, ROLE_KIND) : node_first(owner);
    if (is_token(stripper, keyword, "var") && !exporting_namespace(owner))
        return add_local(stripper, function_body(stripper, owner), text);
    if (owner->kind == NODE_VARIABLES)
        return add_declaration(stripper, owner, text);
    return add_local(stripper, owner, text);
}

/* In `namespace A.B`, B is an export of A. */
static int add_namespace(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *name = node_child(node, ROLE_NAME);
    struct name *outer = NULL;
    for (const struct syntax_node *part = name; part <= node_last_token(name); part++) {
        if (part->size > 1 || (part->kind == NODE_TOKEN && outer))
            continue;
        struct span text = node_text(stripper, part);
        struct name *entry =
            outer ? name_add(stripper, outer, text) : declared_entry(stripper, node, text);
        if (!entry)
            return -ENOMEM;
        if (node->holds_values) {
            int result =
                outer ? add_export(stripper, outer, text) : add_declaration(stripper, node, text);
            if (result < 0)
                return result;
        }
        if (!entry->number)
            entry->number = ++stripper->namespace_count;
        outer = entry;
    }

    struct name *link = name_add(stripper, node, span_of(""));
    if (!link)
        return -ENOMEM;
    link->innermost = outer;
    return 0;
}

/* A namespace's body becomes a function, where the engine would accept a `return`. */
static int check_jump(struct stripper *stripper, const struct syntax_node *node)
{
    if (is_token(stripper, node_first(node), "return") &&
        node_parent(function_body(stripper, node))->kind == NODE_NAMESPACE)
        return refuse(stripper, node->start, "'return' is not allowed in a namespace");
    return 0;
}

static int add_names_of(struct stripper *stripper, const struct syntax_node *node)
{
    const struct syntax_node *parent = node_parent(node);
    struct span text = node_text(stripper, node);
    if (node->kind == NODE_NAMESPACE)
        return add_namespace(stripper, node);
    if (node->kind == NODE_JUMP)
        return check_jump(stripper, node);
    if (node->kind == NODE_IDENTIFIER && node->binds)
        return add_variable(stripper, node);
    if (node->role != ROLE_NAME && node->role != ROLE_PARAMETER)
        return 0;

    switch (parent->kind) {
    case NODE_ARROW:
    case NODE_CLASS_EXPRESSION:
    case NODE_FUNCTION_EXPRESSION:
        return add_local(stripper, parent, text);
    case NODE_ABSTRACT_CLASS:
    case NODE_CLASS:
    case NODE_FUNCTION:
    case NODE_FUNCTION_SIGNATURE:
        return add_class_or_function(stripper, parent, text);
    case NODE_ENUM:
        return add_declaration(stripper, parent, text);
    default:
        return 0;
    }
}

int collect_scopes(struct stripper *stripper)
{
    if (stripper->namespace_count > 0)
        return 0;
    const struct syntax_node *root = root_of(stripper);
    for (const struct syntax_node *node = root; node < root + root->size && has_budget(stripper);
         node++) {
        int result = add_names_of(stripper, node);
        if (result < 0)
            return result;
    }
    return has_budget(stripper) ? 0 : refuse_as_too_complex(stripper);
}

/* Looks in each part of a dotted name, the last one first. */
static const struct name *find_exporter(struct stripper *stripper,
                                        const struct syntax_node *namespace, struct span text)
{
    const struct name *entry = namespace_entry(stripper, namespace);
    const struct syntax_node *name = node_child(namespace, ROLE_NAME);
    for (;; name = node_first(name), entry = entry->scope) {
        stripper->types.budget -= CLIMB_COST;
        const struct name *member = name_find(stripper, entry, text);
        if (member && member->is_value)
            return entry;
        if (name->size == 1)
            return NULL;
    }
}

static bool is_enum_member(struct stripper *stripper, const struct syntax_node *node,
                           struct span text)
{
    struct span name = node_text(stripper, node_child(node, ROLE_NAME));
    const struct name *entry = declared_entry(stripper, node, name);
    if (!entry || !entry->declaration)
        return false;
    const struct name *member = name_find(stripper, entry->declaration, text);
    return member && member->declaration;
}

const struct name *resolve_export(struct stripper *stripper, const struct syntax_node *identifier)
{
    struct span text = node_text(stripper, identifier);
    if (!name_find(stripper, ANY_NAMESPACE, text))
        return NULL;

    for (const struct syntax_node *node = identifier; node->up > 0; node = climb(stripper, node)) {
        const struct syntax_node *scope = node_parent(node);
        /* A method's computed name cannot see its parameters. */
        if (scope->kind == NODE_METHOD && node->role == ROLE_NAME)
            continue;
        const struct name *local = name_find(stripper, scope, text);
        if (local && local->is_local)
            return NULL;
        if (scope->kind == NODE_ENUM && is_enum_member(stripper, scope, text))
            return NULL;
        const struct name *exporter =
            scope->kind == NODE_NAMESPACE ? find_exporter(stripper, scope, text) : NULL;
        if (exporter)
            return exporter;
    }
    return NULL;
}
