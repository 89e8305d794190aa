/* JSON as a tree that can be searched and compared, and whose numbers keep their text. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum node_kind {
    NODE_NULL,
    NODE_BOOLEAN,
    NODE_NUMBER,
    NODE_STRING,
    NODE_ARRAY,
    NODE_OBJECT,
};

/* Nodes lie in the order of the text, so a member's key is the node before it. */
struct node {
    struct span text;           /* A string's characters, or else the JSON. */
    const struct node **sorted; /* An object's members, by key. */
    uint32_t size;              /* How many nodes it spans, with all that it holds. */
    uint32_t count;             /* How many items or members it has. */
    uint32_t to_parent;
    enum node_kind kind;
};

struct tree {
    const struct node *root;
    struct buf nodes, json, strings, members;
};

/* Copies `json`. ERR_INVALID with words that can follow its name, if it is bad or repeats a key. */
int tree_parse(struct span json, struct tree *out, struct error *err);
void tree_free(struct tree *tree);

static inline bool node_is(const struct node *node, enum node_kind kind)
{
    return node && node->kind == kind;
}

static inline bool node_is_flag(const struct node *node, bool flag)
{
    return node && node_is(node, NODE_BOOLEAN) && (node->text.data[0] == 't') == flag;
}

static inline const struct node *node_parent(const struct node *node)
{
    return node->to_parent ? node - node->to_parent : NULL;
}

static inline const struct node *node_key(const struct node *member)
{
    return member - 1;
}

/* The item or member after `child`, or the first if that is NULL. */
static inline const struct node *node_next(const struct node *parent, const struct node *child)
{
    if (!parent)
        return NULL;
    const struct node *next = child ? child + child->size : parent + 1;
    return next == parent + parent->size ? NULL : next + (parent->kind == NODE_OBJECT);
}

// NOLINTBEGIN(bugprone-macro-parentheses): a declared name can have none.
#define node_each(parent, child)                                                                   \
    for (const struct node *child = NULL; (child = node_next(parent, child));)
// NOLINTEND(bugprone-macro-parentheses)

/* NULL if `object` is NULL, is no object, or lacks it. */
const struct node *node_find(const struct node *object, struct span key);

static inline const struct node *node_get(const struct node *object, const char *key)
{
    return node_find(object, span_of(key));
}

/* A keyword of a schema. Some generators write null for one that is absent. */
static inline const struct node *node_keyword(const struct node *schema, const char *keyword)
{
    const struct node *rule = node_get(schema, keyword);
    bool is_absent = node_is(rule, NODE_NULL) && !span_is(span_of(keyword), "const");
    return is_absent ? NULL : rule;
}

/* OpenAPI's way to allow null beside whatever else a schema says. */
static inline bool node_is_nullable(const struct node *schema)
{
    return node_is_flag(node_get(schema, "nullable"), true);
}

/* Where an item is in its array. It counts those before it. */
size_t node_index(const struct node *item);

/* Follows a JSON pointer in a URI's fragment. Adds the items that it passes over to `work`. */
const struct node *node_follow(const struct node *from, struct span fragment, size_t *work);

/* Adds it as JSON that is safe to show, cut with "…" after about `max_bytes`. */
void node_add_shown(struct buf *out, const struct node *node, size_t max_bytes);

/* JSON Schema's types, as bits: one for each kind of node, and this one. */
enum {
    TYPE_INTEGER = 1 << (NODE_OBJECT + 1)
};

/* Those that a `type` keyword names, or 0 if it names anything else. */
unsigned node_named_types(const struct node *type);

/* Whether JavaScript can write it after a dot. */
bool is_plain_key(struct span key);

int span_order(struct span a, struct span b);
