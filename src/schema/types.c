#include "schema/types.h"

#include "base/text.h"

#include <stdio.h>

enum {
    MAX_SPENT = 16 * 1024,
    MAX_DEPTH = 24,
    MAX_LITERAL_BYTES = 256,
    MAX_DESCRIPTION_BYTES = 600,
    MAX_CONSTRAINT_BYTES = 80,
    MAX_NAME_BYTES = 40,
};

/* How tightly a type's text binds, from the loosest to the tightest. */
enum binding {
    BINDS_UNKNOWN, /* Nothing was written. */
    BINDS_UNION,
    BINDS_INTERSECTION,
    BINDS_OPERAND,
};

struct alias {
    const struct node *schema;
    char name[MAX_NAME_BYTES + 24];
};

/* A union or an intersection as it is put together. */
struct combination {
    enum binding kind;
    struct buf text;
    enum binding first;
    size_t count;
    bool has_unknown;
};

bool typer_is_spent(const struct typer *typer)
{
    return typer->spent > MAX_SPENT;
}

void comment_add_text(struct buf *out, struct span text, size_t max_bytes)
{
    auto_buf struct buf line = { 0 };
    struct span part = text_trim(utf8_cut(text, max_bytes));
    char last = ' ';
    for (size_t i = 0; i < part.len; i++) {
        char c = part.data[i];
        if (c && strchr("\t\r\n", c))
            c = ' ';
        if (c == '/' && last == '*')
            buf_add_char(&line, '\\');
        if (c != ' ' || last != ' ')
            buf_add_char(&line, c);
        last = c;
    }
    text_add_visible(out, buf_span(&line), false);
    buf_add_str(out, text.len > max_bytes ? "…" : "");
    out->failed |= line.failed;
}

void type_add_comment(struct typer *typer, struct buf *out, const struct node *schema)
{
    static const char *const constraints[] = {
        "default",   "format",    "minimum", "exclusiveMinimum", "maximum",  "exclusiveMaximum",
        "minLength", "maxLength", "pattern", "multipleOf",       "minItems", "maxItems",
    };
    auto_buf struct buf text = { 0 };
    const struct node *description = node_keyword(schema, "description");
    if (node_is(description, NODE_STRING))
        comment_add_text(&text, description->text, MAX_DESCRIPTION_BYTES);
    if (node_named_types(node_keyword(schema, "type")) & TYPE_INTEGER)
        buf_add_str(&text, " @integer");
    for (size_t i = 0; i < ARRAY_LEN(constraints); i++) {
        const struct node *value = node_keyword(schema, constraints[i]);
        /* zod gives every integer the bounds of a safe one. */
        if (!value || value->kind == NODE_NULL || value->text.len > MAX_CONSTRAINT_BYTES ||
            text_among(value->text, "9007199254740991 -9007199254740991"))
            continue;
        auto_buf struct buf shown = { 0 };
        node_add_shown(&shown, value, MAX_CONSTRAINT_BYTES);
        buf_printf(&text, " @%s ", constraints[i]);
        comment_add_text(&text, buf_span(&shown), SIZE_MAX);
    }
    if (text.len)
        buf_printf(out, "/** %.*s */ ", SPAN_ARGS(text_trim(buf_span(&text))));
    typer->spent += text.len;
    typer->failed |= text.failed;
}

void type_add_key(struct buf *out, struct span key)
{
    /* A method named new would read as a constructor. */
    if (is_plain_key(key) && !span_is(key, "new"))
        buf_add_span(out, key);
    else
        node_add_shown(out, &(struct node){ key, .kind = NODE_STRING }, SIZE_MAX);
}

/* Takes what is in `part`. */
static void combine(struct typer *typer, struct combination *all, struct buf *part,
                    enum binding binding)
{
    typer->failed |= part->failed;
    all->has_unknown |= binding == BINDS_UNKNOWN;
    if (binding != BINDS_UNKNOWN && !span_equal(buf_span(part), buf_span(&all->text))) {
        if (all->count == 1 && all->first < all->kind) {
            auto_buf struct buf bare = all->text;
            all->text = (struct buf){ .failed = bare.failed };
            buf_printf(&all->text, "(%s)", buf_span(&bare).data);
        }
        if (all->count)
            buf_add_str(&all->text, all->kind == BINDS_UNION ? " | " : " & ");
        else
            all->first = binding;
        buf_printf(&all->text, all->count++ && binding < all->kind ? "(%s)" : "%s",
                   buf_span(part).data);
    }
    typer->spent += 3;
    buf_free(part);
}

static enum binding finish(struct typer *typer, struct combination *all, struct buf *out)
{
    auto_buf struct buf text = all->text;
    typer->failed |= text.failed;
    if (all->kind == BINDS_UNION ? all->has_unknown : !all->count)
        return BINDS_UNKNOWN;
    buf_add_span(out, all->count ? buf_span(&text) : span_of("never"));
    if (!all->count)
        return BINDS_OPERAND;
    return all->count > 1 ? all->kind : all->first;
}

static enum binding add_word(struct typer *typer, struct buf *out, const char *word)
{
    buf_add_str(out, word);
    typer->spent += strlen(word);
    return BINDS_OPERAND;
}

typedef enum binding add_fn(struct typer *typer, struct buf *out, const struct node *node);
static add_fn add_schema;

static enum binding add_literal(struct typer *typer, struct buf *out, const struct node *value)
{
    if (value->text.len > MAX_LITERAL_BYTES)
        return value->kind == NODE_STRING ? add_word(typer, out, "string") : BINDS_UNKNOWN;
    node_add_shown(out, value, MAX_LITERAL_BYTES);
    typer->spent += out->len;
    return BINDS_OPERAND;
}

static enum binding add_each(struct typer *typer, struct buf *out, const struct node *list,
                             enum binding kind, add_fn *add)
{
    if (!node_is(list, NODE_ARRAY))
        return BINDS_UNKNOWN;
    struct combination all = { kind };
    node_each(list, item) {
        struct buf part = { 0 };
        bool is_spent = typer_is_spent(typer);
        combine(typer, &all, &part, is_spent ? BINDS_UNKNOWN : add(typer, &part, item));
        if (is_spent)
            break;
    }
    return finish(typer, &all, out);
}

/* The type of an item or a member, where an alias may name itself. */
static void add_inner(struct typer *typer, struct buf *out, const struct node *schema,
                      bool as_operand)
{
    bool was_alias_top = typer->is_alias_top;
    typer->is_alias_top = false;
    type_add(typer, out, schema, as_operand);
    typer->is_alias_top = was_alias_top;
}

void type_split_items(const struct node *schema, const struct node **first,
                      const struct node **rest)
{
    const struct node *items = node_keyword(schema, "items"),
                      *prefix = node_keyword(schema, "prefixItems");
    bool is_old = node_is(items, NODE_ARRAY);
    if (!node_is(prefix, NODE_ARRAY))
        prefix = NULL;
    *first = is_old ? items : prefix;
    *rest = is_old ? node_keyword(schema, "additionalItems") : items;
    const struct node *max = node_keyword(schema, "maxItems");
    uint64_t count;
    static const struct node nothing = { { "false", 5 }, .size = 1, .kind = NODE_BOOLEAN };
    if (*first && max && span_to_number(max->text, (*first)->count, &count))
        *rest = &nothing;
}

size_t type_min_items(const struct node *schema)
{
    const struct node *min = node_keyword(schema, "minItems");
    uint64_t count;
    return min && span_to_number(min->text, UINT32_MAX, &count) ? count : 0;
}

static enum binding add_array(struct typer *typer, struct buf *out, const struct node *schema)
{
    const struct node *first, *rest;
    type_split_items(schema, &first, &rest);
    if (!first || !first->count) {
        add_inner(typer, out, rest, true);
        return add_word(typer, out, "[]");
    }
    size_t index = 0, needed = type_min_items(schema);
    add_word(typer, out, "[");
    node_each(first, item) {
        add_word(typer, out, index ? ", " : "");
        if (typer_is_spent(typer))
            return add_word(typer, out, "...unknown[]]");
        add_inner(typer, out, item, index >= needed);
        add_word(typer, out, index++ >= needed ? "?" : "");
    }
    if (!node_is_flag(rest, false)) {
        add_word(typer, out, ", ...");
        add_inner(typer, out, rest, true);
        add_word(typer, out, "[]");
    }
    return add_word(typer, out, "]");
}

/* Returns a flag for each member, indexed by its distance from the start of `properties`. */
static bool *mark_required(const struct node *schema, const struct node *properties)
{
    bool *marks = calloc(properties->size, sizeof(*marks));
    const struct node *required = node_keyword(schema, "required");
    node_each(required, key) {
        const struct node *member = node_find(properties, key->text);
        if (marks && member)
            marks[member - properties] = true;
    }
    return marks;
}

/* False if some were left out. */
static bool add_members(struct typer *typer, struct buf *out, const struct node *schema,
                        const struct node *properties)
{
    auto_free bool *required = mark_required(schema, properties);
    typer->failed |= !required;
    node_each(properties, member) {
        struct span key = node_key(member)->text;
        if (!required || typer_is_spent(typer) || key.len > MAX_LITERAL_BYTES)
            return false;
        type_add_comment(typer, out, member);
        size_t start = out->len;
        type_add_key(out, key);
        typer->spent += out->len - start;
        add_word(typer, out, required[member - properties] ? ": " : "?: ");
        add_inner(typer, out, member, false);
        add_word(typer, out, "; ");
    }
    return true;
}

static enum binding add_object(struct typer *typer, struct buf *out, const struct node *schema)
{
    const struct node *properties = node_keyword(schema, "properties");
    const struct node *others = node_keyword(schema, "additionalProperties");
    bool has_members = node_is(properties, NODE_OBJECT) && properties->count;
    bool has_patterns = node_keyword(schema, "patternProperties");
    bool is_open = has_patterns || (others ? !node_is_flag(others, false) : !properties);
    if (!has_members && !is_open)
        return add_word(typer, out, "{}");
    add_word(typer, out, "{ ");
    if (has_members && !add_members(typer, out, schema, properties))
        is_open = true;
    if (is_open) {
        /* TypeScript holds the named members to this type too. */
        add_word(typer, out, "[key: string]: ");
        add_inner(typer, out, has_members || has_patterns ? NULL : others, false);
    } else if (!out->failed) {
        buf_truncate(out, out->len - 2);
    }
    return add_word(typer, out, " }");
}

static enum binding add_types(struct typer *typer, struct buf *out, const struct node *schema)
{
    static const char *const words[] = { "null", "boolean", "number", "string" };
    unsigned types = node_named_types(node_keyword(schema, "type"));
    if (!types &&
        (node_keyword(schema, "properties") || node_keyword(schema, "additionalProperties")))
        types = 1 << NODE_OBJECT;
    if (!types && (node_keyword(schema, "items") || node_keyword(schema, "prefixItems")))
        types = 1 << NODE_ARRAY;
    if (types & TYPE_INTEGER)
        types |= 1 << NODE_NUMBER;
    struct combination all = { BINDS_UNION, .has_unknown = !types };
    for (unsigned kind = NODE_OBJECT + 1; kind-- > 0;) {
        struct buf part = { 0 };
        if (!(types & 1u << kind))
            continue;
        if (kind == NODE_OBJECT)
            combine(typer, &all, &part, add_object(typer, &part, schema));
        else if (kind == NODE_ARRAY)
            combine(typer, &all, &part, add_array(typer, &part, schema));
        else
            combine(typer, &all, &part, add_word(typer, &part, words[kind]));
    }
    return finish(typer, &all, out);
}

static const struct node *follow_ref(struct typer *typer, const struct node *schema)
{
    const struct node *ref = node_keyword(schema, "$ref");
    if (!node_is(ref, NODE_STRING) || !span_starts(ref->text, "#") || typer_is_spent(typer))
        return NULL;
    typer->spent += ref->text.len / 64;
    return node_follow(typer->root, span_skip(ref->text, 1), &typer->spent);
}

static const char *const combiners[] = { "allOf", "anyOf", "oneOf" };

/* Whether references might go round with no object or array between, which TypeScript refuses. */
static bool may_loop(struct typer *typer, const struct node *schema, unsigned depth)
{
    typer->spent++;
    if (depth == MAX_DEPTH || typer_is_spent(typer))
        return true;
    const struct node *target = follow_ref(typer, schema);
    if (target && may_loop(typer, target, depth + 1))
        return true;
    for (size_t i = 0; i < ARRAY_LEN(combiners); i++) {
        const struct node *forms = node_keyword(schema, combiners[i]);
        node_each(forms, form)
            if (may_loop(typer, form, depth + 1))
                return true;
    }
    return false;
}

static enum binding add_ref(struct typer *typer, struct buf *out, const struct node *schema)
{
    const struct node *target = follow_ref(typer, schema);
    if (!target || (typer->is_alias_top && may_loop(typer, target, 0)))
        return BINDS_UNKNOWN;
    buf_each(&typer->aliases, struct alias, known)
        if (known->schema == target)
            return add_word(typer, out, known->name);

    struct span name = span_of("Type");
    if (node_is(node_parent(target), NODE_OBJECT) && node_key(target)->text.len <= MAX_NAME_BYTES &&
        is_plain_key(node_key(target)->text))
        name = node_key(target)->text;
    struct alias alias = { target };
    snprintf(alias.name, sizeof(alias.name), "%.*s_%zu", SPAN_ARGS(name), ++*typer->alias_count);
    buf_add(&typer->aliases, &alias, sizeof(alias));
    typer->spent += strlen("type  = unknown;") + strlen(alias.name);
    return add_word(typer, out, alias.name);
}

static enum binding add_keywords(struct typer *typer, struct buf *out, const struct node *schema)
{
    if (node_is_flag(schema, false))
        return add_word(typer, out, "never");
    if (!node_is(schema, NODE_OBJECT) || typer->depth == MAX_DEPTH || typer_is_spent(typer))
        return BINDS_UNKNOWN;
    const struct node *constant = node_keyword(schema, "const");
    size_t spent = typer->spent;
    enum binding binding =
        constant ? add_literal(typer, out, constant)
                 : add_each(typer, out, node_keyword(schema, "enum"), BINDS_UNION, add_literal);
    if (binding != BINDS_UNKNOWN)
        return binding;
    /* An enum that is too long to list leaves room for what follows. */
    typer->spent = MIN(typer->spent, spent + MAX_SPENT / 16);

    struct combination all = { BINDS_INTERSECTION };
    struct buf part = { 0 };
    typer->depth++;
    combine(typer, &all, &part, add_ref(typer, &part, schema));
    for (size_t i = 0; i < ARRAY_LEN(combiners); i++)
        if (node_keyword(schema, combiners[i]))
            combine(typer, &all, &part,
                    add_each(typer, &part, node_keyword(schema, combiners[i]),
                             i ? BINDS_UNION : BINDS_INTERSECTION, add_schema));
    /* Beside other forms, a bare type adds nothing for a reader. */
    if (!all.count || node_keyword(schema, "properties") || node_keyword(schema, "items"))
        combine(typer, &all, &part, add_types(typer, &part, schema));
    typer->depth--;
    return finish(typer, &all, out);
}

static enum binding add_schema(struct typer *typer, struct buf *out, const struct node *schema)
{
    if (!node_is_nullable(schema))
        return add_keywords(typer, out, schema);
    struct combination all = { BINDS_UNION };
    struct buf part = { 0 };
    combine(typer, &all, &part, add_keywords(typer, &part, schema));
    combine(typer, &all, &part, add_word(typer, &part, "null"));
    return finish(typer, &all, out);
}

void type_add(struct typer *typer, struct buf *out, const struct node *schema, bool as_operand)
{
    auto_buf struct buf text = { 0 };
    enum binding binding = add_schema(typer, &text, schema);
    if (binding == BINDS_UNKNOWN)
        add_word(typer, out, "unknown");
    else
        buf_printf(out, as_operand && binding < BINDS_OPERAND ? "(%s)" : "%s",
                   buf_span(&text).data);
    typer->failed |= text.failed;
}

void typer_finish(struct typer *typer, struct buf *out)
{
    typer->is_alias_top = true;
    for (size_t i = 0; i < buf_count(&typer->aliases, struct alias); i++) {
        struct alias alias = buf_items(&typer->aliases, struct alias)[i];
        if (!typer_is_spent(typer))
            type_add_comment(typer, out, alias.schema);
        buf_printf(out, "type %s = ", alias.name);
        type_add(typer, out, alias.schema, false);
        buf_add_str(out, ";\n");
    }
    out->failed |= typer->failed || typer->aliases.failed;
    buf_free(&typer->aliases);
}
