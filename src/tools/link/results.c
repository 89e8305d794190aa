/*
 * A tool's result, as the value that a script would want of it. Only what repeats that value is
 * dropped. schema/declarations.c tells a model of the same shapes.
 */
#include "base/json.h"
#include "base/value_check.h"
#include "base/value_tags.h"
#include "schema/compare.h"
#include "tools/link.h"
#include "tools/link/client.h"
#include "tools/link/failures.h"

#define CONTENT_KEY "$content"

enum {
    MAX_DEPTH = 900
};

/* Nothing in a server's JSON is a tag, so a key that looks like one gains its "$". */
static void add_value(struct buf *out, struct span json)
{
    auto_buf struct buf scratch = { 0 };
    for (struct reader in = { json }; in.rest.len;) {
        const char *start = in.rest.data;
        struct span text;
        if (*start != '"' || !json_read_string(&in, &scratch, &text)) {
            buf_add_char(out, *start);
            in.rest = (struct span){ start + 1, (size_t)(json.data + json.len - start - 1) };
        } else if (value_key_resembles_tag(text) && json_peek(&in) == ':') {
            buf_printf(out, "\"$%.*s\"", SPAN_ARGS(text));
        } else {
            buf_add(out, start, (size_t)(in.rest.data - start));
        }
    }
    out->failed |= scratch.failed;
}

/* False unless it is a block of text. */
static bool read_text(const struct node *block, struct span *out)
{
    const struct node *type = node_get(block, "type"), *text = node_get(block, "text");
    if (!node_is(type, NODE_STRING) || !span_is(type->text, "text") || !node_is(text, NODE_STRING))
        return false;
    *out = text->text;
    return true;
}

static bool is_all_text(const struct node *content)
{
    struct span text;
    node_each(content, block)
        if (!read_text(block, &text))
            return false;
    return true;
}

static void add_node(struct buf *out, const struct node *node)
{
    if (node->kind == NODE_STRING)
        json_add_string(out, node->text);
    else
        add_value(out, node->text);
}

/* Whether `part` says nothing that `whole` does not. An SDK may add defaults to the whole. */
static bool is_part_of(const struct node *part, const struct node *whole)
{
    if (!node_is(whole, part->kind))
        return false;
    if (part->kind == NODE_OBJECT) {
        node_each(part, member)
            if (!is_part_of(member, node_find(whole, node_key(member)->text)))
                return false;
        return true;
    }
    if (part->kind != NODE_ARRAY)
        return node_order(part, whole, &(size_t){ 0 }) == 0;
    if (part->count != whole->count)
        return false;
    const struct node *other = NULL;
    node_each(part, item) {
        other = node_next(whole, other);
        if (!is_part_of(item, other))
            return false;
    }
    return true;
}

/* Whether the block is only the value again, as text. */
static bool block_repeats(const struct node *block, const struct node *value)
{
    auto_with(tree_free) struct tree parsed = { 0 };
    struct span text;
    if (!read_text(block, &text))
        return false;
    if (value->kind == NODE_STRING && span_equal(text, value->text))
        return true;
    return tree_parse(text, &parsed, &(struct error){ 0 }) == 0 && is_part_of(parsed.root, value);
}

/* Python's SDK sends a block for each item of a list, at any depth, and none for a null. */
static bool blocks_repeat_items(const struct node *content, const struct node **block,
                                const struct node *value)
{
    if (value->kind == NODE_NULL)
        return true;
    if (value->kind != NODE_ARRAY) {
        *block = node_next(content, *block);
        return *block && block_repeats(*block, value);
    }
    node_each(value, item)
        if (!blocks_repeat_items(content, block, item))
            return false;
    return true;
}

static bool content_repeats(const struct node *content, const struct node *value)
{
    const struct node *first = node_next(content, NULL), *last = NULL;
    struct span text;
    if (!first)
        return true;
    if (content->count == 1 && read_text(first, &text) && !text.len)
        return true;
    if (content->count == 1 && block_repeats(first, value))
        return true;
    return blocks_repeat_items(content, &last, value) && !node_next(content, last);
}

/* Whether the content repeats one member of the object: as text, JSON or the same blocks. */
static bool content_repeats_member(const struct node *content, const struct node *object)
{
    auto_with(tree_free) struct tree parsed = { 0 };
    struct span text;
    if (object->kind != NODE_OBJECT)
        return false;
    bool is_text = content->count == 1 && read_text(node_next(content, NULL), &text);
    bool is_json = is_text && tree_parse(text, &parsed, &(struct error){ 0 }) == 0;
    node_each(object, member) {
        if (is_text && member->kind == NODE_STRING && span_equal(text, member->text))
            return true;
        if (is_json && is_part_of(parsed.root, member))
            return true;
        if (is_part_of(content, member))
            return true;
    }
    return false;
}

/*
 * The value inside {"result": …}, or NULL. Where no schema says whether that is a wrapper, it is
 * one if the text has the value without it.
 */
static const struct node *unwrap(const struct node *structured, const struct node *content,
                                 struct span wraps_result)
{
    const struct node *inner = structured->count == 1 ? node_get(structured, "result") : NULL;
    if (!inner || wraps_result.len)
        return span_is(wraps_result, "true") ? inner : NULL;
    return !content_repeats(content, structured) && content_repeats(content, inner) ? inner : NULL;
}

static void add_structured(struct buf *out, const struct node *structured,
                           const struct node *content, struct span wraps_result)
{
    const struct node *inner = unwrap(structured, content, wraps_result);
    if (!content || content_repeats(content, structured) ||
        content_repeats_member(content, structured) || (inner && content_repeats(content, inner))) {
        add_node(out, inner ?: structured);
        return;
    }
    if (structured->kind == NODE_OBJECT && !node_get(structured, CONTENT_KEY)) {
        /* Without its closing brace. */
        add_value(out, (struct span){ structured->text.data, structured->text.len - 1 });
        buf_add_str(out, structured->count ? "," : "");
    } else {
        buf_add_str(out, "{\"result\":");
        add_node(out, structured);
        buf_add_char(out, ',');
    }
    buf_add_str(out, "\"" CONTENT_KEY "\":");
    add_node(out, content);
    buf_add_char(out, '}');
}

static void add_text(struct buf *out, const struct node *block)
{
    struct span text = span_of("");
    read_text(block, &text);
    char first = json_peek(&(struct reader){ text });
    if ((first == '{' || first == '[') &&
        value_check_plain(text, MAX_DEPTH, &(struct error){ 0 }) == 0)
        add_value(out, text);
    else
        json_add_string(out, text);
}

static void add_content(struct buf *out, const struct node *content)
{
    if (!is_all_text(content)) {
        add_node(out, content);
    } else if (!content || content->count <= 1) {
        add_text(out, node_next(content, NULL));
    } else {
        buf_add_char(out, '[');
        node_each(content, block) {
            json_add_separator(out);
            add_text(out, block);
        }
        buf_add_char(out, ']');
    }
}

static uint8_t read_error(const struct node *structured, const struct node *content,
                          struct buf *out)
{
    struct span text;
    node_each(content, block) {
        if (!read_text(block, &text))
            continue;
        buf_add_str(out, out->len ? "\n" : "");
        buf_add_span(out, text);
    }
    bool is_lost = message_tells_of_lost_result(buf_span(out).data);
    bool has_details = node_is(structured, NODE_OBJECT) && structured->count;
    if (has_details && (!out->len || !content_repeats(content, structured))) {
        buf_add_str(out, out->len ? "\n" : "");
        json_add_visible(out, structured->text);
    }
    if (!out->len)
        buf_add_str(out, "The tool failed.");
    return is_lost ? LINK_OUTCOME_UNKNOWN : LINK_TOOL_ERROR;
}

static uint8_t end_with(struct buf *out, uint8_t type, const char *message)
{
    buf_add_str(out, message);
    return type;
}

uint8_t result_read(const struct field *result, const struct field *schema, struct buf *out)
{
    auto_with(tree_free) struct tree tree = { 0 };
    if (tree_parse(result->json, &tree, &(struct error){ 0 }) < 0)
        return end_with(out, LINK_OUTCOME_UNKNOWN, "its result is too large to read");
    const struct node *type = node_get(tree.root, "resultType");
    if (node_is(type, NODE_STRING) && !span_is(type->text, "complete")) {
        if (node_is(node_get(tree.root, "inputRequests"), NODE_OBJECT))
            return end_with(out, LINK_TOOL_ERROR,
                            "The tool asks for more input, which a script cannot give.");
        return end_with(out, LINK_OUTCOME_UNKNOWN, "it answered before the tool had finished");
    }
    const struct node *content = node_get(tree.root, "content");
    const struct node *structured = node_get(tree.root, "structuredContent");
    if (node_is(content, NODE_NULL))
        content = NULL;
    if (content && content->kind != NODE_ARRAY)
        return end_with(out, LINK_OUTCOME_UNKNOWN, "the content of its result is not an array");
    if (node_is_flag(node_get(tree.root, "isError"), true))
        return read_error(structured, content, out);

    struct span wraps_result = field_of(schema, WRAPS_RESULT_KEY).json;
    /* A tool with no output schema sends null for none. */
    if (node_is(structured, NODE_NULL) && !wraps_result.len)
        structured = NULL;
    if (structured)
        add_structured(out, structured, content, wraps_result);
    else
        add_content(out, content);
    return LINK_VALUE;
}
