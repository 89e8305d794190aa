#include "schema/tree.h"

#include "base/json.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>

enum {
    MAX_DEPTH = 2048,
    MAX_BYTES = 1 << 30,
};

struct tree_parser {
    struct reader in;
    struct tree *tree;
    struct buf scratch;
    bool is_too_deep;
};

int span_order(struct span a, struct span b)
{
    if (a.len != b.len)
        return a.len < b.len ? -1 : 1;
    return memcmp(a.data, b.data, a.len);
}

/* Room for every string was made at the start, so none moves. */
static bool read_string(struct tree_parser *parser, struct span *text)
{
    struct buf *strings = &parser->tree->strings;
    if (!json_read_string(&parser->in, &parser->scratch, text))
        return false;
    if (text->data == parser->scratch.data) {
        text->data = strings->data + strings->len;
        buf_add_span(strings, buf_span(&parser->scratch));
    }
    return true;
}

static bool read_node(struct tree_parser *parser, size_t parent, unsigned depth);

static bool read_children(struct tree_parser *parser, struct node *node, size_t index,
                          unsigned depth)
{
    struct reader *in = &parser->in;
    char closing = node->kind == NODE_OBJECT ? '}' : ']';
    parser->is_too_deep = depth == MAX_DEPTH;
    if (parser->is_too_deep || json_accept(in, closing))
        return !parser->is_too_deep;
    do {
        if (node->kind == NODE_OBJECT &&
            !(json_peek(in) == '"' && read_node(parser, index, depth) && json_accept(in, ':')))
            return false;
        if (!read_node(parser, index, depth + 1))
            return false;
        node->count++;
    } while (json_accept(in, ','));
    return json_accept(in, closing);
}

static bool read_node(struct tree_parser *parser, size_t parent, unsigned depth)
{
    struct reader *in = &parser->in;
    struct buf *nodes = &parser->tree->nodes;
    size_t index = buf_count(nodes, struct node);
    struct node node = { .to_parent = (uint32_t)(index - parent) };
    buf_add(nodes, &node, sizeof(node));
    char first = json_peek(in);
    const char *start = in->rest.data;
    bool is_read = !nodes->failed;
    if (first == '"') {
        node.kind = NODE_STRING;
        is_read = is_read && read_string(parser, &node.text);
    } else if (json_accept(in, '{') || json_accept(in, '[')) {
        node.kind = first == '{' ? NODE_OBJECT : NODE_ARRAY;
        is_read = is_read && read_children(parser, &node, index, depth);
    } else if (json_read_number(in, &node.text)) {
        node.kind = NODE_NUMBER;
    } else if (json_accept_word(in, "true") || json_accept_word(in, "false")) {
        node.kind = NODE_BOOLEAN;
    } else {
        is_read = is_read && json_accept_word(in, "null");
    }
    if (!is_read)
        return false;
    if (node.kind != NODE_STRING)
        node.text = (struct span){ start, (size_t)(in->rest.data - start) };
    node.size = (uint32_t)(buf_count(nodes, struct node) - index);
    buf_items(nodes, struct node)[index] = node;
    return true;
}

static int order_by_key(const void *a, const void *b)
{
    const struct node *const *left = a, *const *right = b;
    return span_order(node_key(*left)->text, node_key(*right)->text);
}

static int sort_members(struct tree *tree, struct error *err)
{
    size_t total = 0;
    buf_each(&tree->nodes, struct node, node)
        total += node->kind == NODE_OBJECT ? node->count : 0;
    const struct node **next = (void *)buf_reserve(&tree->members, total * sizeof(void *));
    if (!next)
        return fail(err, -ENOMEM, "does not fit in memory");
    buf_each(&tree->nodes, struct node, node) {
        if (node->kind != NODE_OBJECT)
            continue;
        node->sorted = next;
        node_each(node, member)
            *next++ = member;
        qsort(node->sorted, node->count, sizeof(void *), order_by_key);
        for (size_t i = 1; i < node->count; i++)
            if (order_by_key(&node->sorted[i - 1], &node->sorted[i]) == 0)
                return fail(err, ERR_INVALID, "has an object that repeats a key");
    }
    return 0;
}

int tree_parse(struct span json, struct tree *out, struct error *err)
{
    if (json.len > MAX_BYTES)
        return fail(err, ERR_INVALID, "is too large");
    auto_with(tree_free) struct tree tree = { 0 };
    buf_add_span(&tree.json, json);
    struct tree_parser parser = { { buf_span(&tree.json) }, &tree };
    bool is_read = buf_reserve(&tree.strings, json.len) && read_node(&parser, 0, 0);
    bool lacks_memory =
        tree.json.failed || tree.strings.failed || tree.nodes.failed || parser.scratch.failed;
    buf_free(&parser.scratch);
    json_peek(&parser.in);
    if (lacks_memory)
        return fail(err, -ENOMEM, "does not fit in memory");
    if (parser.is_too_deep)
        return fail(err, ERR_INVALID, "is nested more than %d deep", MAX_DEPTH);
    if (!is_read || !reader_done(&parser.in))
        return fail(err, ERR_INVALID, "is not valid JSON");
    int rc = sort_members(&tree, err);
    if (rc < 0)
        return rc;
    tree.root = buf_items(&tree.nodes, struct node);
    *out = tree;
    tree = (struct tree){ 0 };
    return 0;
}

void tree_free(struct tree *tree)
{
    buf_free(&tree->nodes);
    buf_free(&tree->json);
    buf_free(&tree->strings);
    buf_free(&tree->members);
    tree->root = NULL;
}

static int order_key_and_member(const void *key, const void *member)
{
    return span_order(*(const struct span *)key,
                      node_key(*(const struct node *const *)member)->text);
}

const struct node *node_find(const struct node *object, struct span key)
{
    if (!node_is(object, NODE_OBJECT))
        return NULL;
    const struct node **found =
        bsearch(&key, object->sorted, object->count, sizeof(void *), order_key_and_member);
    return found ? *found : NULL;
}

size_t node_index(const struct node *item)
{
    size_t index = 0;
    for (const struct node *other = node_parent(item) + 1; other != item; other += other->size)
        index++;
    return index;
}

static void add_percent_decoded(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];
        if (c == '%' && i + 2 < text.len && isxdigit((uint8_t)text.data[i + 1]) &&
            isxdigit((uint8_t)text.data[i + 2])) {
            c = (char)strtoul((char[]){ text.data[i + 1], text.data[i + 2], '\0' }, NULL, 16);
            i += 2;
        }
        buf_add_char(out, c);
    }
}

static const struct node *step_down(const struct node *from, struct span token, size_t *work)
{
    uint64_t index;
    if (from->kind == NODE_ARRAY && span_to_number(token, UINT32_MAX, &index))
        node_each(from, item) {
            ++*work;
            if (index-- == 0)
                return item;
        }
    auto_buf struct buf key = { 0 };
    for (; token.len; token = span_skip(token, 1)) {
        char c = token.data[0];
        if (span_starts(token, "~0") || span_starts(token, "~1")) {
            token = span_skip(token, 1);
            c = token.data[0] == '0' ? '~' : '/';
        }
        buf_add_char(&key, c);
    }
    return key.failed ? NULL : node_find(from, buf_span(&key));
}

const struct node *node_follow(const struct node *from, struct span fragment, size_t *work)
{
    auto_buf struct buf pointer = { 0 };
    add_percent_decoded(&pointer, fragment);
    struct span rest = buf_span(&pointer), token;
    bool has_more = span_cut(&rest, '/', &token);
    if (token.len || pointer.failed)
        return NULL;
    while (from && has_more) {
        has_more = span_cut(&rest, '/', &token);
        from = step_down(from, token, work);
    }
    return from;
}

void node_add_shown(struct buf *out, const struct node *node, size_t max_bytes)
{
    auto_buf struct buf json = { 0 };
    struct span part = utf8_cut(node->text, max_bytes);
    if (node->kind == NODE_STRING)
        json_add_string(&json, part);
    json_add_visible(out, node->kind == NODE_STRING ? buf_span(&json) : part);
    if (part.len < node->text.len)
        buf_add_str(out, "…");
    out->failed |= json.failed;
}

static unsigned type_named(const struct node *name)
{
    static const char *const names[] = { "null",  "boolean", "number", "string",
                                         "array", "object",  "integer" };
    for (unsigned i = 0; node_is(name, NODE_STRING) && i < ARRAY_LEN(names); i++)
        if (span_is(name->text, names[i]))
            return 1u << i;
    return 0;
}

unsigned node_named_types(const struct node *type)
{
    if (!node_is(type, NODE_ARRAY))
        return type_named(type);
    unsigned types = 0;
    node_each(type, name) {
        if (!type_named(name))
            return 0;
        types |= type_named(name);
    }
    return types;
}

bool is_plain_key(struct span key)
{
    for (size_t i = 0; i < key.len; i++) {
        char c = ascii_lower(key.data[i]);
        if (!(c >= 'a' && c <= 'z') && c != '_' && c != '$' && !(i && c >= '0' && c <= '9'))
            return false;
    }
    return key.len;
}
