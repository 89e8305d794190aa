#include "schema/declarations.h"

#include "base/text.h"
#include "schema/types.h"

#include <errno.h>

enum {
    MAX_DESCRIPTION_BYTES = 2048,
    MAX_PARAMETERS = 64,
    MAX_NAME_BYTES = 64,
};

static const char reserved_words[] =
    "arguments await break case catch class const continue debugger default delete do else enum"
    " eval export extends false finally for function if implements import in instanceof interface"
    " let new null package private protected public return static super switch this throw true try"
    " typeof var void while with yield";

/* The shapes that tools/link/results.c gives to a structured result with other content. */
static const char content_types[] =
    "/** $content has the server's text and images, only if they say more than its value. */\n"
    "type WithContent<T> = T & { $content?: { type: string; text?: string; [key: string]: unknown "
    "}[] };\n"
    "/** Just T, unless the server has sent such content beside it. */\n"
    "type Unwrapped<T> = T | WithContent<{ result: T }>;\n";

struct declaration_writer {
    struct buf *out;
    struct buf aliases;
    size_t alias_count;
    bool needs_content_types;
};

static bool is_identifier(struct span word)
{
    return is_plain_key(word) && !text_among(word, reserved_words);
}

/* One that cannot be read has no root, and so says nothing. */
static struct typer start_typer(struct declaration_writer *writer, struct span json,
                                struct tree *tree)
{
    bool failed = json.len && tree_parse(json, tree, &(struct error){ 0 }) == -ENOMEM;
    return (struct typer){ tree->root, &writer->alias_count, .failed = failed };
}

/* The names that stand in for bad or repeated titles start with "arg", so no title may. */
static void add_parameter_name(struct buf *out, const struct node *item, size_t index)
{
    const struct node *title = node_get(item, "title");
    uint64_t number;
    bool is_usable = node_is(title, NODE_STRING) && title->text.len <= MAX_NAME_BYTES &&
                     is_identifier(title->text) && !span_is(title->text, "rest") &&
                     !(span_starts(title->text, "arg") &&
                       span_to_number(span_skip(title->text, 3), 99, &number));
    for (const struct node *other = node_parent(item) + 1; is_usable && other != item;
         other += other->size)
        is_usable =
            !node_get(other, "title") || !span_equal(node_get(other, "title")->text, title->text);
    if (is_usable)
        buf_add_span(out, title->text);
    else
        buf_printf(out, "arg%zu", index);
}

static void add_parameters(struct typer *typer, struct buf *out)
{
    const struct node *first, *rest;
    type_split_items(typer->root, &first, &rest);
    size_t index = 0, needed = type_min_items(typer->root);
    node_each(first, item) {
        if (index == MAX_PARAMETERS || typer_is_spent(typer))
            break;
        buf_add_str(out, index ? ", " : "");
        type_add_comment(typer, out, item);
        add_parameter_name(out, item, index);
        buf_add_str(out, index++ < needed ? ": " : "?: ");
        type_add(typer, out, item, false);
    }
    bool is_cut = first && index < first->count;
    if (!is_cut && (rest ? node_is_flag(rest, false) : first != NULL))
        return;
    buf_add_str(out, index ? ", ...rest: " : "...args: ");
    type_add(typer, out, is_cut ? NULL : rest, true);
    buf_add_str(out, "[]");
}

/* The schema of the value inside a wrapper, or NULL. */
static const struct node *find_wrapped(const struct node *schema)
{
    const struct node *properties = node_get(schema, "properties");
    const struct node *required = node_get(schema, "required");
    const struct node *others = node_keyword(schema, "additionalProperties");
    const struct node *inner = node_get(properties, "result");
    if (!inner || properties->count != 1 || (others && !node_is_flag(others, false)))
        return NULL;
    const struct node *key = node_next(required, NULL);
    return key && span_is(key->text, "result") ? inner : NULL;
}

bool output_schema_is_wrapper(struct span json)
{
    auto_with(tree_free) struct tree tree = { 0 };
    return tree_parse(json, &tree, &(struct error){ 0 }) == 0 && find_wrapped(tree.root);
}

static void add_mcp_result(struct declaration_writer *writer, struct typer *typer)
{
    const struct node *inner = find_wrapped(typer->root);
    bool is_object = !inner && node_named_types(node_get(typer->root, "type")) == 1 << NODE_OBJECT;
    buf_add_str(writer->out, is_object ? "WithContent<" : "Unwrapped<");
    type_add(typer, writer->out, inner ?: typer->root, false);
    buf_add_char(writer->out, '>');
    writer->needs_content_types = true;
}

static void add_signature(struct declaration_writer *writer, const struct declared *function)
{
    struct buf *out = writer->out;
    auto_with(tree_free) struct tree input = { 0 };
    auto_with(tree_free) struct tree output = { 0 };
    bool has_input = function->input_schema.len;
    struct typer typer = start_typer(
        writer, has_input ? function->input_schema : function->arguments_schema, &input);
    buf_add_char(out, '(');
    if (has_input) {
        type_add_comment(&typer, out, typer.root);
        buf_add_str(out, "input: ");
        type_add(&typer, out, typer.root, false);
    } else if (typer.root) {
        add_parameters(&typer, out);
    } else {
        buf_add_str(out, "...args: any[]");
    }
    typer_finish(&typer, &writer->aliases);

    typer = start_typer(writer, function->output_schema, &output);
    buf_add_str(out, function->is_sync ? "): " : "): Promise<");
    if (function->is_from_mcp && node_is(typer.root, NODE_OBJECT))
        add_mcp_result(writer, &typer);
    else
        type_add(&typer, out, typer.root, false);
    buf_add_str(out, function->is_sync ? ";\n" : ">;\n");
    typer_finish(&typer, &writer->aliases);
}

static void add_comment(struct buf *out, const struct declared *function, const char *indent)
{
    if (!function->description.len && !function->needs_approval)
        return;
    buf_printf(out, "%s/** ", indent);
    if (function->needs_approval)
        buf_add_str(out, function->description.len ? "Needs approval. " : "Needs approval.");
    comment_add_text(out, function->description, MAX_DESCRIPTION_BYTES);
    buf_add_str(out, " */\n");
}

/* False if it is in no group. */
static bool split_name(const struct declared *function, struct span *global, struct span *member)
{
    *member = span_of(function->name);
    return span_cut(member, '.', global);
}

static bool is_in_group(const struct declared *function, struct span group, struct span *member)
{
    struct span global;
    return split_name(function, &global, member) && span_equal(global, group);
}

static void add_group(struct declaration_writer *writer, struct span group,
                      const struct declared *functions, size_t count, bool *is_done)
{
    buf_add_str(writer->out, ": {\n");
    for (size_t i = 0; i < count; i++) {
        struct span member;
        if (!is_in_group(&functions[i], group, &member))
            continue;
        is_done[i] = true;
        if (!member.len)
            continue;
        add_comment(writer->out, &functions[i], "  ");
        buf_add_str(writer->out, "  ");
        type_add_key(writer->out, member);
        add_signature(writer, &functions[i]);
    }
    buf_add_str(writer->out, "};\n");
}

void declarations_add(struct buf *out, const struct declared *functions, size_t count)
{
    struct declaration_writer writer = { out };
    auto_free bool *is_done = calloc(count + 1, sizeof(*is_done));
    for (size_t i = 0; is_done && i < count; i++) {
        struct span global, member;
        bool is_group = split_name(&functions[i], &global, &member);
        bool is_nameable = is_identifier(global);
        if (is_done[i])
            continue;
        if (!is_nameable)
            buf_add_str(out, "/** Reach this through globalThis. */\ninterface GlobalThis {\n");
        if (!is_group)
            add_comment(out, &functions[i], "");
        if (is_nameable)
            buf_printf(out, "declare %s %.*s", is_group ? "const" : "function", SPAN_ARGS(global));
        else
            type_add_key(out, global);
        if (is_group)
            add_group(&writer, global, &functions[i], count - i, &is_done[i]);
        else
            add_signature(&writer, &functions[i]);
        buf_add_str(out, is_nameable ? "" : "}\n");
    }
    buf_add_span(out, buf_span(&writer.aliases));
    if (writer.needs_content_types)
        buf_add_str(out, content_types);
    out->failed |= !is_done || writer.aliases.failed;
    buf_free(&writer.aliases);
}
