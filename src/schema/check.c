/*
 * Checks a value against a compiled schema. Every step gives MATCH, MISMATCH or a negative errno.
 * Only the first two are verdicts: an errno means that no verdict was reached, so it passes through
 * `not`, `if` and `anyOf` and refuses.
 */
#include "schema/compare.h"
#include "schema/compiled.h"

#include <errno.h>

enum {
    MATCH,
    MISMATCH,
};

enum {
    MAX_DEPTH = 2048,
    BASE_WORK = 1000 * 1000,
    WORK_PER_BYTE = 16,
};

struct schema_checker {
    const struct schema *schema;
    size_t work, max_work;
    unsigned depth;
    struct mismatch mismatch;
};

struct step {
    struct schema_checker *checker;
    const struct node *rule, *value;
    const struct note *note;
    bool *evaluated; /* For each item or member of the value, or NULL if nothing asks. */
};

static int check_schema(struct schema_checker *checker, const struct node *schema,
                        const struct node *value, bool *evaluated);

static int spend(struct schema_checker *checker, size_t cost)
{
    checker->work += cost;
    return checker->work > checker->max_work ? ERR_TIMED_OUT : 0;
}

static int verdict_of(const struct step *step, bool holds)
{
    if (holds)
        return MATCH;
    step->checker->mismatch =
        (struct mismatch){ step->value, .rules = { step->rule }, .rule_count = 1 };
    return MISMATCH;
}

static int note_mismatch(const struct step *step, const struct node *value,
                         const struct node *detail)
{
    verdict_of(step, false);
    step->checker->mismatch.value = value;
    step->checker->mismatch.detail = detail;
    return MISMATCH;
}

static const struct node *sibling(const struct step *step, const char *keyword)
{
    return node_keyword(node_parent(step->rule), keyword);
}

static int check_in_place(const struct step *step, const struct node *schema)
{
    return check_schema(step->checker, schema, step->value, step->evaluated);
}

static int check_child(const struct step *step, const struct node *schema, const struct node *child,
                       size_t index)
{
    if (step->evaluated)
        step->evaluated[index] = true;
    return check_schema(step->checker, schema, child, NULL);
}

static int check_type(const struct step *step)
{
    const struct node *value = step->value;
    unsigned types = step->note->types;
    return verdict_of(
        step, (types & 1u << value->kind) ||
                  (types & TYPE_INTEGER && value->kind == NODE_NUMBER && number_is_integer(value)));
}

static int check_const(const struct step *step)
{
    return verdict_of(step, node_order(step->value, step->rule, &step->checker->work) == 0);
}

static int order_value_and_choice(const void *key, const void *choice)
{
    const struct step *step = key;
    return node_order(step->value, *(const struct node *const *)choice, &step->checker->work);
}

static int check_enum(const struct step *step)
{
    return verdict_of(step, bsearch(step, step->note->choices, step->rule->count, sizeof(void *),
                                    order_value_and_choice));
}

static int check_bound(const struct step *step)
{
    if (step->rule->kind == NODE_BOOLEAN)
        return MATCH;
    enum keyword keyword = step->note->keyword;
    int order = node_order(step->value, step->rule, &step->checker->work);
    if (order == 0)
        return verdict_of(step, !bound_is_exclusive(step->checker->schema, step->rule));
    return verdict_of(step,
                      (order > 0) == (keyword == KEY_MINIMUM || keyword == KEY_EXCLUSIVE_MINIMUM));
}

static int check_multiple(const struct step *step)
{
    int rc = spend(step->checker, 8 + step->rule->text.len / 8);
    if (rc < 0)
        return rc;
    return verdict_of(step, number_is_multiple(step->value, step->rule));
}

static double size_of(const struct step *step)
{
    if (step->value->kind != NODE_STRING)
        return step->value->count;
    struct span text = step->value->text;
    size_t count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += (text.data[i] & 0xc0) != 0x80;
    step->checker->work += text.len / 16;
    return (double)count;
}

static int check_min_size(const struct step *step)
{
    return verdict_of(step, size_of(step) >= step->note->limit);
}

static int check_max_size(const struct step *step)
{
    return verdict_of(step, size_of(step) <= step->note->limit);
}

static int test_pattern(struct schema_checker *checker, const struct node *source,
                        const struct node *text)
{
    return pattern_test(note_of(checker->schema, source)->pattern, text->text, &checker->work,
                        checker->max_work);
}

static int check_pattern(const struct step *step)
{
    int rc = test_pattern(step->checker, step->rule, step->value);
    return rc < 0 ? rc : verdict_of(step, rc);
}

static int check_tuple(const struct step *step)
{
    const struct node *schema = NULL, *item = NULL;
    int rc = MATCH;
    for (size_t i = 0; rc == MATCH && i < MIN(step->rule->count, step->value->count); i++) {
        schema = node_next(step->rule, schema);
        item = node_next(step->value, item);
        rc = check_child(step, schema, item, i);
    }
    return rc;
}

static int check_items_after(const struct step *step, const struct node *tuple)
{
    size_t index = 0;
    node_each(step->value, item) {
        int rc = tuple && index < tuple->count ? spend(step->checker, 1)
                                               : check_child(step, step->rule, item, index);
        if (rc != MATCH)
            return rc;
        index++;
    }
    return MATCH;
}

static int check_items(const struct step *step)
{
    return step->rule->kind == NODE_ARRAY ? check_tuple(step)
                                          : check_items_after(step, sibling(step, "prefixItems"));
}

static int check_additional_items(const struct step *step)
{
    const struct node *tuple = sibling(step, "items");
    return node_is(tuple, NODE_ARRAY) ? check_items_after(step, tuple) : MATCH;
}

static int check_contains(const struct step *step)
{
    const struct schema *schema = step->checker->schema;
    const struct node *min = sibling(step, "minContains"), *max = sibling(step, "maxContains");
    size_t index = 0, count = 0;
    node_each(step->value, item) {
        int rc = check_schema(step->checker, step->rule, item, NULL);
        if (rc < 0)
            return rc;
        if (rc == MATCH && step->evaluated && schema->dialect != DRAFT_2019)
            step->evaluated[index] = true;
        count += rc == MATCH;
        index++;
    }
    if (max && (double)count > note_of(schema, max)->limit)
        return note_mismatch(step, step->value, max);
    return (double)count < (min ? note_of(schema, min)->limit : 1)
               ? note_mismatch(step, step->value, min)
               : MATCH;
}

static int check_unique(const struct step *step)
{
    if (node_is_flag(step->rule, false))
        return MATCH;
    size_t *work = &step->checker->work;
    auto_free const struct node **items = node_sort_items(step->value, work);
    if (!items)
        return -ENOMEM;
    for (size_t i = 1; i < step->value->count; i++)
        if (node_order(items[i - 1], items[i], work) == 0)
            return note_mismatch(step, MAX(items[i - 1], items[i]), MIN(items[i - 1], items[i]));
    return MATCH;
}

static const struct node *find_member(struct schema_checker *checker, const struct node *object,
                                      const struct node *key)
{
    checker->work += 1 + key->text.len / 16;
    return node_find(object, key->text);
}

/* Constants go first: they tell the forms of a union apart, and so which mismatch to report. */
static int check_properties(const struct step *step)
{
    for (int constants = 1; constants >= 0; constants--) {
        size_t index = 0;
        node_each(step->value, member) {
            const struct node *schema = find_member(step->checker, step->rule, node_key(member));
            int rc = schema && note_of(step->checker->schema, schema)->is_constant == constants
                         ? check_child(step, schema, member, index)
                         : MATCH;
            if (rc != MATCH)
                return rc;
            index++;
        }
    }
    return MATCH;
}

static int check_has_keys(const struct step *step, const struct node *keys)
{
    node_each(keys, key)
        if (!find_member(step->checker, step->value, key))
            return note_mismatch(step, step->value, key);
    return MATCH;
}

static int check_required(const struct step *step)
{
    return check_has_keys(step, step->rule);
}

static int check_pattern_properties(const struct step *step)
{
    size_t index = 0;
    step->checker->work += step->value->count;
    node_each(step->value, member) {
        node_each(step->rule, schema) {
            int rc = test_pattern(step->checker, node_key(schema), node_key(member));
            rc = rc > 0 ? check_child(step, schema, member, index) : rc;
            if (rc != MATCH)
                return rc;
        }
        index++;
    }
    return MATCH;
}

static int check_additional_properties(const struct step *step)
{
    const struct node *named = sibling(step, "properties");
    const struct node *patterns = sibling(step, "patternProperties");
    size_t index = 0;
    node_each(step->value, member) {
        int covered = find_member(step->checker, named, node_key(member)) != NULL;
        for (const struct node *schema = NULL; !covered && (schema = node_next(patterns, schema));)
            covered = test_pattern(step->checker, node_key(schema), node_key(member));
        int rc = covered ? MIN(covered, MATCH) : check_child(step, step->rule, member, index);
        if (rc != MATCH)
            return rc;
        index++;
    }
    return MATCH;
}

static int check_property_names(const struct step *step)
{
    node_each(step->value, member) {
        int rc = check_schema(step->checker, step->rule, node_key(member), NULL);
        if (rc != MATCH)
            return rc;
    }
    return MATCH;
}

static int check_dependencies(const struct step *step)
{
    node_each(step->rule, needs) {
        if (!find_member(step->checker, step->value, node_key(needs)))
            continue;
        int rc = (needs->kind == NODE_ARRAY ? check_has_keys : check_in_place)(step, needs);
        if (rc != MATCH)
            return rc;
    }
    return MATCH;
}

static int check_ref(const struct step *step)
{
    return check_in_place(step, step->note->target);
}

static int check_all_of(const struct step *step)
{
    int rc = MATCH;
    for (const struct node *form = NULL; rc == MATCH && (form = node_next(step->rule, form));)
        rc = check_in_place(step, form);
    return rc;
}

static bool wants_other_value(const struct schema *schema, const struct mismatch *mismatch)
{
    return mismatch->rule_count && note_of(schema, mismatch->rules[0])->keyword <= KEY_ENUM;
}

/* How likely it is that the form with this mismatch is the one that was meant. */
static int nearness(const struct step *step, const struct mismatch *mismatch)
{
    const struct schema *schema = step->checker->schema;
    if (mismatch->value == step->value) {
        if (!mismatch->rule_count)
            return 0;
        return wants_other_value(schema, mismatch) ? 1 : 3;
    }
    bool is_tag = wants_other_value(schema, mismatch) &&
                  node_parent(mismatch->value) == step->value &&
                  note_of(schema, node_parent(mismatch->rules[0]))->is_constant;
    return is_tag ? 2 : 4;
}

static void keep_nearest(const struct step *step, struct mismatch *best)
{
    const struct schema *schema = step->checker->schema;
    const struct mismatch *next = &step->checker->mismatch;
    int gain = best->value ? nearness(step, next) - nearness(step, best) : 1;
    if (gain > 0) {
        *best = *next;
    } else if (gain == 0 && best->value == next->value && wants_other_value(schema, best) &&
               wants_other_value(schema, next) &&
               (size_t)best->rule_count + next->rule_count <= ARRAY_LEN(best->rules)) {
        for (size_t i = 0; i < next->rule_count; i++)
            best->rules[best->rule_count++] = next->rules[i];
    } else if (gain == 0) {
        best->has_other_forms = true;
    }
}

static int check_union(const struct step *step)
{
    bool only_one = step->note->keyword == KEY_ONE_OF;
    struct mismatch best = { 0 };
    size_t count = 0;
    node_each(step->rule, form) {
        int rc = check_in_place(step, form);
        if (rc < 0 || (rc == MATCH && !only_one && !step->evaluated))
            return rc;
        if (rc == MISMATCH)
            keep_nearest(step, &best);
        count += rc == MATCH;
    }
    if (count || !best.value)
        return verdict_of(step, only_one ? count == 1 : count > 0);
    step->checker->mismatch = best;
    return MISMATCH;
}

static int check_not(const struct step *step)
{
    int rc = check_schema(step->checker, step->rule, step->value, NULL);
    return rc < 0 ? rc : verdict_of(step, rc == MISMATCH);
}

static int check_if(const struct step *step)
{
    int rc = check_in_place(step, step->rule);
    if (rc < 0)
        return rc;
    const struct node *branch = sibling(step, rc == MATCH ? "then" : "else");
    return branch ? check_in_place(step, branch) : MATCH;
}

static int check_unevaluated(const struct step *step)
{
    size_t index = 0;
    node_each(step->value, child) {
        int rc = step->evaluated[index] ? MATCH : check_child(step, step->rule, child, index);
        if (rc != MATCH)
            return rc;
        index++;
    }
    return MATCH;
}

const struct keyword_row keywords[KEY_COUNT] = {
    [KEY_TYPE] = { "type", FORM_TYPES, check_type },
    [KEY_CONST] = { "const", FORM_ANY, check_const },
    [KEY_ENUM] = { "enum", FORM_CHOICES, check_enum },
    [KEY_MINIMUM] = { "minimum", FORM_NUMBER, check_bound, NODE_NUMBER },
    [KEY_MAXIMUM] = { "maximum", FORM_NUMBER, check_bound, NODE_NUMBER },
    [KEY_EXCLUSIVE_MINIMUM] = { "exclusiveMinimum", FORM_NUMBER_OR_FLAG, check_bound, NODE_NUMBER },
    [KEY_EXCLUSIVE_MAXIMUM] = { "exclusiveMaximum", FORM_NUMBER_OR_FLAG, check_bound, NODE_NUMBER },
    [KEY_MULTIPLE_OF] = { "multipleOf", FORM_DIVISOR, check_multiple, NODE_NUMBER },
    [KEY_MIN_LENGTH] = { "minLength", FORM_COUNT, check_min_size, NODE_STRING },
    [KEY_MAX_LENGTH] = { "maxLength", FORM_COUNT, check_max_size, NODE_STRING },
    [KEY_PATTERN] = { "pattern", FORM_PATTERN, check_pattern, NODE_STRING },
    [KEY_MIN_ITEMS] = { "minItems", FORM_COUNT, check_min_size, NODE_ARRAY },
    [KEY_MAX_ITEMS] = { "maxItems", FORM_COUNT, check_max_size, NODE_ARRAY },
    [KEY_PREFIX_ITEMS] = { "prefixItems", FORM_SCHEMAS, check_tuple, NODE_ARRAY },
    [KEY_ITEMS] = { "items", FORM_ITEMS, check_items, NODE_ARRAY },
    [KEY_ADDITIONAL_ITEMS] = { "additionalItems", FORM_SCHEMA, check_additional_items, NODE_ARRAY },
    [KEY_CONTAINS] = { "contains", FORM_SCHEMA, check_contains, NODE_ARRAY },
    [KEY_MIN_CONTAINS] = { "minContains", FORM_COUNT },
    [KEY_MAX_CONTAINS] = { "maxContains", FORM_COUNT },
    [KEY_UNIQUE_ITEMS] = { "uniqueItems", FORM_FLAG, check_unique, NODE_ARRAY },
    [KEY_PROPERTIES] = { "properties", FORM_SCHEMA_MAP, check_properties, NODE_OBJECT },
    [KEY_REQUIRED] = { "required", FORM_STRINGS, check_required, NODE_OBJECT },
    [KEY_PATTERN_PROPERTIES] = { "patternProperties", FORM_PATTERN_MAP, check_pattern_properties,
                                 NODE_OBJECT },
    [KEY_ADDITIONAL_PROPERTIES] = { "additionalProperties", FORM_SCHEMA,
                                    check_additional_properties, NODE_OBJECT },
    [KEY_PROPERTY_NAMES] = { "propertyNames", FORM_SCHEMA, check_property_names, NODE_OBJECT },
    [KEY_MIN_PROPERTIES] = { "minProperties", FORM_COUNT, check_min_size, NODE_OBJECT },
    [KEY_MAX_PROPERTIES] = { "maxProperties", FORM_COUNT, check_max_size, NODE_OBJECT },
    [KEY_DEPENDENCIES] = { "dependencies", FORM_DEPENDENCY_MAP, check_dependencies, NODE_OBJECT },
    [KEY_DEPENDENT_REQUIRED] = { "dependentRequired", FORM_STRINGS_MAP, check_dependencies,
                                 NODE_OBJECT },
    [KEY_DEPENDENT_SCHEMAS] = { "dependentSchemas", FORM_SCHEMA_MAP, check_dependencies,
                                NODE_OBJECT },
    [KEY_REF] = { "$ref", FORM_REF, check_ref },
    [KEY_ALL_OF] = { "allOf", FORM_SCHEMAS, check_all_of },
    [KEY_ANY_OF] = { "anyOf", FORM_SCHEMAS, check_union },
    [KEY_ONE_OF] = { "oneOf", FORM_SCHEMAS, check_union },
    [KEY_NOT] = { "not", FORM_SCHEMA, check_not },
    [KEY_IF] = { "if", FORM_SCHEMA, check_if },
    [KEY_THEN] = { "then", FORM_SCHEMA },
    [KEY_ELSE] = { "else", FORM_SCHEMA },
    [KEY_UNEVALUATED_ITEMS] = { "unevaluatedItems", FORM_SCHEMA, check_unevaluated, NODE_ARRAY },
    [KEY_UNEVALUATED_PROPERTIES] = { "unevaluatedProperties", FORM_SCHEMA, check_unevaluated,
                                     NODE_OBJECT },
    [KEY_DEFS] = { "$defs", FORM_SCHEMA_MAP },
    [KEY_DEFINITIONS] = { "definitions", FORM_SCHEMA_MAP },
    [KEY_DYNAMIC_REF] = { "$dynamicRef", FORM_UNSUPPORTED },
    [KEY_RECURSIVE_REF] = { "$recursiveRef", FORM_UNSUPPORTED },
};

static int check_rules(struct step *step)
{
    const struct node *value = step->value;
    size_t cost = 1 + (value->kind == NODE_NUMBER ? value->text.len / 8 : 0);
    int rc = spend(step->checker, 1);
    for (; rc == MATCH && step->rule; step->rule = step->note->next_rule) {
        step->note = note_of(step->checker->schema, step->rule);
        const struct keyword_row *row = &keywords[step->note->keyword];
        bool applies = row->applies_to == NODE_NULL || row->applies_to == value->kind;
        rc = spend(step->checker, cost);
        if (rc == 0 && row->check && applies)
            rc = row->check(step);
    }
    return rc;
}

/* Only a schema that matches adds to `evaluated`, and it sees none of what was there. */
static int check_schema(struct schema_checker *checker, const struct node *schema,
                        const struct node *value, bool *evaluated)
{
    if (checker->depth == MAX_DEPTH)
        return ERR_TOO_LARGE;
    if (node_is_flag(schema, false)) {
        checker->mismatch = (struct mismatch){ value, .rules = { schema } };
        int rc = spend(checker, 1);
        return rc < 0 ? rc : MISMATCH;
    }
    const struct note *note = note_of(checker->schema, schema);
    if (note->is_nullable && value->kind == NODE_NULL)
        return spend(checker, 1);
    auto_free bool *own = NULL;
    if (evaluated || note->has_unevaluated) {
        if (spend(checker, 1 + value->count / 2) < 0)
            return ERR_TIMED_OUT;
        own = calloc(value->count + 1, sizeof(*own));
        if (!own)
            return -ENOMEM;
    }
    checker->depth++;
    int rc = check_rules(&(struct step){ checker, note->first_rule, value, .evaluated = own });
    checker->depth--;
    for (size_t i = 0; rc == MATCH && evaluated && i < value->count; i++)
        evaluated[i] |= own[i];
    return rc;
}

static const char *why_unchecked(int rc)
{
    if (rc == ERR_TOO_LARGE)
        return "one of them is nested too deeply";
    return rc == ERR_INVALID ? "a string has a lone surrogate" : "that would take too long";
}

int schema_check(const struct schema *schema, struct span json, const char *root_name,
                 struct error *err)
{
    auto_with(tree_free) struct tree tree = { 0 };
    int rc = tree_parse(json, &tree, err);
    if (rc < 0)
        return fail(err, rc, "%s %s", root_name, err->message);
    struct schema_checker checker = { schema, .max_work = BASE_WORK + WORK_PER_BYTE * json.len };
    rc = check_schema(&checker, schema->tree.root, tree.root, NULL);
    if (rc == MATCH)
        return 0;
    if (rc == -ENOMEM)
        return fail(err, rc, "%s does not fit in memory", root_name);
    if (rc < 0)
        return fail(err, ERR_INVALID, "%s cannot be checked against its schema: %s", root_name,
                    why_unchecked(rc));
    auto_buf struct buf text = { 0 };
    explain_path(&text, root_name, checker.mismatch.value);
    explain_mismatch(&text, schema, &checker.mismatch);
    return explain_refusal(&text, err);
}
