/* Explains why a value does not match its schema, so that a model can correct its call. */
#include "base/text.h"
#include "schema/compiled.h"

enum {
    MAX_PATH_STEPS = 10,
    MAX_SHOWN_BYTES = 40,
    MAX_RULE_BYTES = 200,
};

static const char *const type_words[] = { "null",     "a boolean", "a number",  "a string",
                                          "an array", "an object", "an integer" };

/* What goes before and after the keyword's own value. */
static const char *const wordings[KEY_COUNT][2] = {
    [KEY_MINIMUM] = { "must be at least ", "" },
    [KEY_MAXIMUM] = { "must be at most ", "" },
    [KEY_EXCLUSIVE_MINIMUM] = { "must be more than ", "" },
    [KEY_EXCLUSIVE_MAXIMUM] = { "must be less than ", "" },
    [KEY_MULTIPLE_OF] = { "must be a multiple of ", "" },
    [KEY_MIN_LENGTH] = { "must have a length of at least ", "" },
    [KEY_MAX_LENGTH] = { "must have a length of at most ", "" },
    [KEY_PATTERN] = { "must match the pattern ", "" },
    [KEY_MIN_ITEMS] = { "must have a length of at least ", "" },
    [KEY_MAX_ITEMS] = { "must have a length of at most ", "" },
    [KEY_MIN_PROPERTIES] = { "must have ", " or more keys" },
    [KEY_MAX_PROPERTIES] = { "must have ", " or fewer keys" },
    [KEY_ANY_OF] = { "must match one of ", "" },
    [KEY_ONE_OF] = { "must match exactly one of ", "" },
    [KEY_NOT] = { "must not match ", "" },
};

static bool is_key(const struct node *node)
{
    if (node_is(node_parent(node), NODE_OBJECT))
        node_each(node_parent(node), member)
            if (node_key(member) == node)
                return true;
    return false;
}

static void add_steps(struct buf *out, const struct node *node, unsigned steps_left)
{
    const struct node *parent = node_parent(node);
    if (!parent || !steps_left) {
        buf_add_str(out, parent ? "…" : "");
        return;
    }
    add_steps(out, parent, steps_left - 1);
    struct span key = node_key(node)->text;
    if (parent->kind == NODE_ARRAY) {
        buf_printf(out, "[%zu]", node_index(node));
    } else if (key.len <= MAX_SHOWN_BYTES && is_plain_key(key)) {
        buf_printf(out, ".%.*s", SPAN_ARGS(key));
    } else {
        buf_add_char(out, '[');
        node_add_shown(out, node_key(node), MAX_SHOWN_BYTES);
        buf_add_char(out, ']');
    }
}

void explain_path(struct buf *out, const char *root_name, const struct node *node)
{
    if (is_key(node)) {
        buf_add_str(out, "the key ");
        node_add_shown(out, node, MAX_SHOWN_BYTES);
        buf_add_str(out, " of ");
        node = node_parent(node);
    }
    buf_add_str(out, root_name);
    add_steps(out, node, MAX_PATH_STEPS);
}

/* Starts the next entry of a list, unless that has grown too long. */
static bool list_next(struct buf *list, const char *separator)
{
    if (list->len)
        buf_add_str(list, separator);
    if (list->len > MAX_RULE_BYTES)
        buf_add_str(list, "…");
    return list->len <= MAX_RULE_BYTES;
}

static void add_wanted(struct buf *list, const struct schema *schema, const struct node *rule)
{
    const struct note *note = note_of(schema, rule);
    if (note->keyword == KEY_CONST && list_next(list, " or "))
        node_add_shown(list, rule, MAX_RULE_BYTES);
    if (note->keyword == KEY_ENUM)
        for (const struct node *choice = NULL;
             (choice = node_next(rule, choice)) && list_next(list, " or ");)
            node_add_shown(list, choice, MAX_SHOWN_BYTES);
}

static void explain_other_value(struct buf *out, const struct schema *schema,
                                const struct mismatch *mismatch)
{
    auto_buf struct buf list = { 0 };
    unsigned types = 0;
    for (size_t i = 0; i < mismatch->rule_count && list.len <= MAX_RULE_BYTES; i++) {
        add_wanted(&list, schema, mismatch->rules[i]);
        types |= note_of(schema, mismatch->rules[i])->types;
    }
    const struct node *value = mismatch->value;
    bool shows_value = list.len || (types & TYPE_INTEGER && value->kind == NODE_NUMBER);
    for (size_t i = ARRAY_LEN(type_words); i-- > 0;)
        if (types & 1u << i)
            buf_printf(&list, "%s%s", list.len ? " or " : "", type_words[i]);
    buf_printf(out, "must be %s, not ", list.len ? list.data : "absent");
    if (shows_value && value->kind < NODE_ARRAY)
        node_add_shown(out, value, MAX_SHOWN_BYTES);
    else
        buf_add_str(out, type_words[value->kind]);
}

static void explain_false(struct buf *out, const struct node *schema)
{
    auto_buf struct buf list = { 0 };
    const struct node *parent = node_parent(schema), *known = node_get(parent, "properties");
    if (schema == node_get(parent, "additionalProperties") && node_is(known, NODE_OBJECT))
        for (const struct node *member = NULL;
             (member = node_next(known, member)) && list_next(&list, ", ");)
            node_add_shown(&list, node_key(member), MAX_SHOWN_BYTES);
    buf_add_str(out, "is not allowed");
    if (list.len)
        buf_printf(out, " (the known keys are %s)", list.data);
}

static void explain_rule(struct buf *out, const struct schema *schema, const struct node *rule,
                         const struct node *detail)
{
    enum keyword keyword = note_of(schema, rule)->keyword;
    if ((keyword == KEY_MINIMUM || keyword == KEY_MAXIMUM) && bound_is_exclusive(schema, rule))
        keyword = keyword == KEY_MINIMUM ? KEY_EXCLUSIVE_MINIMUM : KEY_EXCLUSIVE_MAXIMUM;
    if (wordings[keyword][0]) {
        buf_add_str(out, wordings[keyword][0]);
        node_add_shown(out, rule, MAX_RULE_BYTES);
        buf_add_str(out, wordings[keyword][1]);
    } else if (keyword == KEY_UNIQUE_ITEMS) {
        buf_printf(out, "repeats item %zu, but the items must be unique", node_index(detail));
    } else if (keyword == KEY_CONTAINS) {
        const struct note *count = detail ? note_of(schema, detail) : NULL;
        buf_printf(out, "must have %g or %s items that match ", count ? count->limit : 1,
                   count && count->keyword == KEY_MAX_CONTAINS ? "fewer" : "more");
        node_add_shown(out, rule, MAX_RULE_BYTES);
    } else {
        buf_add_str(out, "has no ");
        node_add_shown(out, detail, MAX_RULE_BYTES);
        if (keyword == KEY_REQUIRED)
            return;
        buf_add_str(out, ", which must come with ");
        node_add_shown(out, node_key(node_parent(detail)), MAX_SHOWN_BYTES);
    }
}

void explain_mismatch(struct buf *out, const struct schema *schema, const struct mismatch *mismatch)
{
    const struct node *rule = mismatch->rules[0];
    buf_add_char(out, ' ');
    if (!mismatch->rule_count)
        explain_false(out, rule);
    else if (note_of(schema, rule)->keyword <= KEY_ENUM)
        explain_other_value(out, schema, mismatch);
    else
        explain_rule(out, schema, rule, mismatch->detail);
    if (mismatch->has_other_forms)
        buf_add_str(out, " (or else use another of the forms that the schema allows)");
}

int explain_refusal(const struct buf *text, struct error *err)
{
    if (text->failed)
        return fail_memory(err);
    struct span part = utf8_cut(buf_span(text), sizeof(err->message) - 1);
    return fail(err, ERR_INVALID, "%.*s", SPAN_ARGS(part));
}
