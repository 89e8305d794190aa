/*
 * Enums. Each member's name and initialiser stay where they were, inside a call that defines it:
 *
 *     enum E {         let E;(function($enum$){<prologue>
 *         A = 1,       ;const A=$enum$add("A" , 1)
 *         B = A * 2,   ;$enum$add("B" , A * 2)
 *         C            ;$enum$add("C",$enum$last+1
 *     }                )})(E||(E={}));
 *
 * A member that an initialiser mentions becomes a constant, so the engine resolves names and
 * shadowing. A const enum is an object like any other, as under isolatedModules.
 */
#include "worker/typescript/stripper.h"

static const char prologue[] = "let $enum$last=-1;"
                               "const $enum$add=(k,v)=>{"
                               "$enum$[k]=$enum$last=v;"
                               "if(typeof v!=\"string\")$enum$[v]=k;"
                               "return v};";

/* One declaration of an enum that may have several. */
struct enum_part {
    const struct syntax_node *node;
    const struct syntax_node
        *first; /* The enum's first part, which is the scope of all its members. */
    const struct syntax_node *body;
    struct span name;
};

static const struct syntax_node *member_name(const struct syntax_node *member)
{
    return member->role == ROLE_NAME ? member : node_child(member, ROLE_NAME);
}

static const struct syntax_node *member_value(const struct syntax_node *member)
{
    return member->role == ROLE_NAME ? NULL : node_child(member, ROLE_VALUE);
}

static bool is_member(const struct syntax_node *node)
{
    return node->kind != NODE_TOKEN && node->kind != NODE_HIDDEN;
}

static struct name *member_entry(struct stripper *stripper, const struct enum_part *part,
                                 const struct syntax_node *name)
{
    uint32_t quote = name->kind == NODE_STRING;
    return name_add(stripper, part->first,
                    source_slice(stripper, name->start + quote, name->end - quote));
}

static int declare_members(struct stripper *stripper, const struct enum_part *part)
{
    for (each_child(member, part->body)) {
        if (!is_member(member))
            continue;
        const struct syntax_node *name = member_name(member);
        if (name->kind != NODE_PROPERTY_NAME && name->kind != NODE_STRING)
            return refuse(stripper, name->start,
                          "an enum member's name must be a word or a string");

        struct name *entry = member_entry(stripper, part, name);
        if (!entry)
            return -ENOMEM;
        if (entry->declaration)
            return refuse(stripper, name->start, "the enum already has a member of this name");
        entry->declaration = part->node;
    }
    return 0;
}

/* Notes which members the initialisers mention, and fetches those of earlier parts. */
static int bind_mentions(struct stripper *stripper, const struct enum_part *part)
{
    for (const struct syntax_node *node = part->body; node <= node_last_token(part->body); node++) {
        if (node->kind == NODE_ENUM)
            return refuse(stripper, node->start, "an enum inside an enum is not supported");
        if (node->kind != NODE_IDENTIFIER ||
            !token_is_identifier(token_at(stripper->source, node->start)))
            continue;

        struct name *entry = member_entry(stripper, part, node);
        if (!entry)
            return -ENOMEM;
        if (entry->declaration && entry->declaration != part->node &&
            entry->last_reader != part->node)
            edit_printf(&stripper->edits, part->node->start, "const{%.*s}=$enum$;",
                        SPAN_ARGS(entry->text));
        entry->last_reader = part->node;
    }
    return 0;
}

/* Whether a member without a value may follow this one: only a constant number has a successor. */
static bool can_count_from(const struct syntax_node *value)
{
    for (const struct syntax_node *node = value; node <= node_last_token(value); node++) {
        if (node->kind == NODE_CALL ||
            ((node->kind == NODE_STRING || node->kind == NODE_TEMPLATE) &&
             node->role != ROLE_INDEX))
            return false;
    }
    return true;
}

static int open_member(struct stripper *stripper, const struct enum_part *part,
                       const struct syntax_node *member)
{
    struct edits *edits = &stripper->edits;
    const struct syntax_node *name = member_name(member);
    const struct name *entry = member_entry(stripper, part, name);
    if (!entry)
        return -ENOMEM;

    edit_insert(edits, name->start, ";");
    if (entry->last_reader == part->node)
        edit_printf(edits, name->start, "const %.*s=", SPAN_ARGS(entry->text));
    edit_insert(edits, name->start, "$enum$add(");
    if (name->kind != NODE_STRING) {
        edit_insert(edits, name->start, "\"");
        edit_insert(edits, name->end, "\"");
    }
    if (member_value(member))
        edit_put(edits, node_next(name)->start, ',');
    else
        edit_insert(edits, name->end, ",$enum$last+1");
    return 0;
}

static int rewrite_members(struct stripper *stripper, const struct enum_part *part)
{
    bool is_open = false, can_count = true;
    for (each_child(child, part->body)) {
        if (child->kind == NODE_TOKEN) {
            edit_put(&stripper->edits, child->start, is_open ? ')' : ' ');
            is_open = false;
        }
        if (!is_member(child))
            continue;

        const struct syntax_node *value = member_value(child);
        if (!value && !can_count)
            return refuse(stripper, child->start, "this enum member needs a value");
        can_count = !value || can_count_from(value);
        is_open = true;
        if (open_member(stripper, part, child) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int rewrite_part(struct stripper *stripper, const struct enum_part *part)
{
    auto_buf struct buf object = { 0 };
    if (open_object(stripper, part->node, part->name, &object) < 0)
        return -ENOMEM;
    edit_printf(&stripper->edits, part->node->start, ";(function($enum$){%s", prologue);
    edit_close(&stripper->edits, part->node->end, "})(%s||(%s={}));", object.data, object.data);

    int result = bind_mentions(stripper, part);
    if (result < 0)
        return result;
    return rewrite_members(stripper, part);
}

int visit_enum(struct stripper *stripper, const struct syntax_node *node)
{
    if (node->is_ambient)
        return VISIT_CHILDREN;

    enum node_kind place = node_parent(declaration_statement(node))->kind;
    if (place != NODE_PROGRAM && place != NODE_BLOCK && place != NODE_SWITCH_CASE)
        return refuse(stripper, node->start, "an enum must be declared inside a block");

    struct span name = node_text(stripper, node_child(node, ROLE_NAME));
    struct name *entry = declared_entry(stripper, node, name);
    if (!entry)
        return -ENOMEM;
    if (!entry->declaration)
        entry->declaration = node;
    if ((node_parent(node)->kind == NODE_EXPORT) !=
        (node_parent(entry->declaration)->kind == NODE_EXPORT))
        return refuse(stripper, node->start, "export every declaration of an enum, or none");

    struct enum_part part = { node, entry->declaration, node_child(node, ROLE_BODY), name };
    int result = declare_members(stripper, &part);
    if (result < 0)
        return result;
    return rewrite_part(stripper, &part);
}
