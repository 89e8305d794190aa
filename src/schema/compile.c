/*
 * Checks the form of every keyword, so that check.c can rely on it, and resolves references.
 * A keyword of any dialect counts in all of them: whoever wrote it meant it to be enforced.
 */
#include "base/text.h"
#include "schema/compare.h"
#include "schema/compiled.h"

#include <errno.h>

enum {
    MAX_SCHEMA_BYTES = 1 << 20,
    MAX_PATTERN_BYTES = 8 << 20,
    MAX_DEPTH = 256,
    MAX_URI_BYTES = 2048,
    MAX_WORK = 20 * 1000 * 1000,
};

/* A schema with a URI of its own, or with an anchor in the resource of that number. */
struct schema_name {
    const struct node *schema;
    struct buf text;
    uint32_t resource;
};

struct compiler {
    struct schema *schema;
    struct buf resources, anchors, refs;
    size_t pattern_bytes, work;
    unsigned depth;
    uint32_t resource;
    bool are_names_closed;
    struct error *omission; /* NULL unless it is lenient. */
    bool needs_every_rule;  /* Without one, it might refuse a value that the schema allows. */
    struct error *err;
};

static int refuse(struct compiler *compiler, const struct node *node, const char *problem)
{
    auto_buf struct buf text = { 0 };
    explain_path(&text, "schema", node);
    buf_printf(&text, " %s", problem);
    return explain_refusal(&text, compiler->err);
}

static int expect(struct compiler *compiler, const struct node *node, bool holds,
                  const char *problem)
{
    return holds ? 0 : refuse(compiler, node, problem);
}

static int lack_memory(struct compiler *compiler)
{
    return fail(compiler->err, -ENOMEM, "the schema does not fit in memory");
}

/* Passes `rc` on, unless the compiler is to go on without what has failed. */
static int tolerate(struct compiler *compiler, int rc)
{
    bool is_over_limit = compiler->work > MAX_WORK || compiler->pattern_bytes > MAX_PATTERN_BYTES;
    if (rc != ERR_INVALID || !compiler->omission || is_over_limit)
        return rc;
    if (!compiler->omission->message[0])
        *compiler->omission = *compiler->err;
    return 0;
}

static int compile_form(struct compiler *compiler, const struct node *rule, enum form form);
static int compile_schema(struct compiler *compiler, const struct node *schema);

static int compile_each(struct compiler *compiler, const struct node *rule, enum node_kind kind,
                        enum form form)
{
    if (rule->kind != kind)
        return refuse(compiler, rule,
                      kind == NODE_ARRAY ? "must be an array" : "must be an object");
    node_each(rule, child) {
        int rc = compile_form(compiler, child, form);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int compile_type(struct compiler *compiler, const struct node *rule)
{
    uint8_t types = (uint8_t)node_named_types(rule);
    note_of(compiler->schema, rule)->types = types;
    return expect(compiler, rule, types, "must name one or more of JSON Schema's types");
}

static int compile_enum(struct compiler *compiler, const struct node *rule)
{
    if (rule->kind != NODE_ARRAY)
        return refuse(compiler, rule, "must be an array");
    struct note *note = note_of(compiler->schema, rule);
    note->choices = node_sort_items(rule, &compiler->work);
    return note->choices ? 0 : lack_memory(compiler);
}

static int compile_count(struct compiler *compiler, const struct node *rule)
{
    if (rule->kind != NODE_NUMBER || !number_is_integer(rule) || number_value(rule) < 0)
        return refuse(compiler, rule, "must be a whole number, 0 or more");
    note_of(compiler->schema, rule)->limit = number_value(rule);
    return 0;
}

static int compile_string(struct compiler *compiler, const struct node *rule)
{
    return expect(compiler, rule, rule->kind == NODE_STRING, "must be a string");
}

static int compile_regex(struct compiler *compiler, const struct node *source,
                         const struct node *place)
{
    struct error problem;
    if (source->kind != NODE_STRING)
        return compile_string(compiler, source);
    if (pattern_compile(source->text, &note_of(compiler->schema, source)->pattern,
                        &compiler->pattern_bytes, &problem) < 0)
        return refuse(compiler, place, problem.message);
    return expect(compiler, place, compiler->pattern_bytes <= MAX_PATTERN_BYTES,
                  "is one pattern too many");
}

static int compile_pattern_map(struct compiler *compiler, const struct node *rule)
{
    int rc = compile_form(compiler, rule, FORM_SCHEMA_MAP);
    node_each(rule, member) {
        if (rc == 0)
            rc = compile_regex(compiler, node_key(member), member);
    }
    return rc;
}

static int compile_ref(struct compiler *compiler, const struct node *rule)
{
    int rc = compile_string(compiler, rule);
    if (rc < 0)
        return rc;
    buf_add(&compiler->refs, &rule, sizeof(void *));
    return compiler->refs.failed ? lack_memory(compiler) : 0;
}

static int compile_form(struct compiler *compiler, const struct node *rule, enum form form)
{
    bool is_number = rule->kind == NODE_NUMBER, is_flag = rule->kind == NODE_BOOLEAN;
    bool is_array = rule->kind == NODE_ARRAY;
    switch (form) {
    case FORM_ANY:
        return 0;
    case FORM_TYPES:
        return compile_type(compiler, rule);
    case FORM_CHOICES:
        return compile_enum(compiler, rule);
    case FORM_NUMBER:
        return expect(compiler, rule, is_number, "must be a number");
    case FORM_NUMBER_OR_FLAG:
        return expect(compiler, rule, is_number || is_flag, "must be a number");
    case FORM_DIVISOR:
        return expect(compiler, rule, is_number && number_can_divide(rule),
                      "must be a number above 0, of at most 18 digits");
    case FORM_COUNT:
        return compile_count(compiler, rule);
    case FORM_FLAG:
        return expect(compiler, rule, is_flag, "must be true or false");
    case FORM_STRING:
        return compile_string(compiler, rule);
    case FORM_STRINGS:
        return compile_each(compiler, rule, NODE_ARRAY, FORM_STRING);
    case FORM_STRINGS_MAP:
        return compile_each(compiler, rule, NODE_OBJECT, FORM_STRINGS);
    case FORM_PATTERN:
        return compile_regex(compiler, rule, rule);
    case FORM_PATTERN_MAP:
        return compile_pattern_map(compiler, rule);
    case FORM_SCHEMA:
        return compile_schema(compiler, rule);
    case FORM_SCHEMAS:
        return compile_each(compiler, rule, NODE_ARRAY, FORM_SCHEMA);
    case FORM_SCHEMA_MAP:
        return compile_each(compiler, rule, NODE_OBJECT, FORM_SCHEMA);
    case FORM_ITEMS:
        if (is_array && !node_keyword(node_parent(rule), "prefixItems"))
            return compile_form(compiler, rule, FORM_SCHEMAS);
        return compile_schema(compiler, rule);
    case FORM_DEPENDENCY:
        return compile_form(compiler, rule, is_array ? FORM_STRINGS : FORM_SCHEMA);
    case FORM_DEPENDENCY_MAP:
        return compile_each(compiler, rule, NODE_OBJECT, FORM_DEPENDENCY);
    case FORM_REF:
        return compile_ref(compiler, rule);
    default:
        return refuse(compiler, rule, "is not supported");
    }
}

bool bound_is_exclusive(const struct schema *schema, const struct node *rule)
{
    enum keyword keyword = note_of(schema, rule)->keyword;
    if (keyword != KEY_MINIMUM && keyword != KEY_MAXIMUM)
        return true;
    keyword = keyword == KEY_MINIMUM ? KEY_EXCLUSIVE_MINIMUM : KEY_EXCLUSIVE_MAXIMUM;
    return node_is_flag(node_keyword(node_parent(rule), keywords[keyword].name), true);
}

static int read_dialect(struct compiler *compiler, const struct node *schema)
{
    static const struct {
        const char *path;
        enum dialect dialect;
    } known[] = {
        { "draft-04/schema", DRAFT_4 },         { "draft-06/schema", DRAFT_7 },
        { "draft-07/schema", DRAFT_7 },         { "draft/2019-09/schema", DRAFT_2019 },
        { "draft/2020-12/schema", DRAFT_2020 }, { "schema", DRAFT_2020 },
    };
    const struct node *uri = node_keyword(schema, "$schema");
    if (!uri)
        return 0;
    struct span rest = uri->text, scheme, path;
    span_cut(&rest, ':', &scheme);
    span_cut(&rest, '#', &path);
    const char *site = "//json-schema.org/";
    bool is_official = text_among(scheme, "http https") && span_starts(path, site) && !rest.len;
    for (size_t i = 0; is_official && i < ARRAY_LEN(known); i++) {
        if (!span_is(span_skip(path, strlen(site)), known[i].path))
            continue;
        if (schema == compiler->schema->tree.root)
            compiler->schema->dialect = known[i].dialect;
        return expect(compiler, uri, compiler->schema->dialect == known[i].dialect,
                      "differs from the dialect around it");
    }
    return refuse(compiler, uri, "is not a supported dialect, from draft 4 to 2020-12");
}

/* Dot segments stay, so two spellings of one URI may fail to meet, and are then refused. */
static void add_resolved(struct buf *out, const struct compiler *compiler, struct span uri)
{
    const char *base =
        buf_span(&buf_items(&compiler->resources, struct schema_name)[compiler->resource].text)
            .data;
    const char *authority = strstr(base, "//"), *last = strrchr(base, '/');
    const char *path = authority ? strchrnul(authority + 2, '/') : base;
    const char *colon = memchr(uri.data, ':', uri.len);
    if (!colon || memchr(uri.data, '/', (size_t)(colon - uri.data))) {
        bool is_rooted = span_starts(uri, "/");
        buf_add(out, base, (size_t)((is_rooted || !last ? path : MAX(path, last)) - base));
        if (!is_rooted && last)
            buf_add_char(out, '/');
    }
    buf_add_span(out, span_starts(uri, "./") ? span_skip(uri, 2) : uri);
}

static const struct schema_name *find_name(struct compiler *compiler, const struct buf *names,
                                           struct span text, uint32_t resource)
{
    compiler->work += buf_count(names, struct schema_name) * (1 + text.len / 64);
    buf_each(names, struct schema_name, name)
        if (name->resource == resource && span_equal(buf_span(&name->text), text))
            return name;
    return NULL;
}

static int add_name(struct compiler *compiler, struct buf *names, const struct node *place,
                    struct span text, uint32_t resource)
{
    if (compiler->are_names_closed)
        return refuse(compiler, place, "is not supported inside an unknown keyword");
    if (text.len > MAX_URI_BYTES)
        return refuse(compiler, place, "is too long");
    struct schema_name name = { node_parent(place) ?: place, .resource = resource };
    const struct schema_name *same = find_name(compiler, names, text, resource);
    if (same && same->schema != name.schema)
        return refuse(compiler, place, "names two schemas");
    buf_add_span(&name.text, text);
    if (!name.text.failed)
        buf_add(names, &name, sizeof(name));
    if (!name.text.failed && !names->failed)
        return 0;
    buf_free(&name.text);
    return lack_memory(compiler);
}

static int read_id(struct compiler *compiler, const struct node *id)
{
    if (id->kind != NODE_STRING)
        return compile_string(compiler, id);
    struct span fragment = id->text, uri;
    span_cut(&fragment, '#', &uri);
    int rc = 0;
    if (uri.len) {
        auto_buf struct buf resolved = { 0 };
        add_resolved(&resolved, compiler, uri);
        uint32_t resource = (uint32_t)buf_count(&compiler->resources, struct schema_name);
        rc = resolved.failed ? lack_memory(compiler)
                             : add_name(compiler, &compiler->resources, id, buf_span(&resolved), 0);
        if (rc == 0)
            compiler->resource = resource;
    }
    /* Some generators give each schema its own pointer as an id, which names nothing new. */
    if (rc == 0 && fragment.len && fragment.data[0] != '/')
        rc = add_name(compiler, &compiler->anchors, id, fragment, compiler->resource);
    return rc;
}

static int read_names(struct compiler *compiler, const struct node *schema)
{
    static const char *const anchor_keys[] = { "$anchor", "$dynamicAnchor" };
    const struct node *id =
        node_keyword(schema, compiler->schema->dialect == DRAFT_4 ? "id" : "$id");
    int rc = id ? read_id(compiler, id) : 0;
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(anchor_keys); i++) {
        const struct node *anchor = node_keyword(schema, anchor_keys[i]);
        if (!anchor)
            continue;
        rc = compile_string(compiler, anchor);
        if (rc == 0)
            rc = add_name(compiler, &compiler->anchors, anchor, anchor->text, compiler->resource);
    }
    return rc;
}

/* Whether it can refuse a value because a part of the schema has allowed that. */
static bool can_invert(enum keyword keyword)
{
    return keyword == KEY_NOT || keyword == KEY_ONE_OF || keyword == KEY_IF ||
           keyword == KEY_MAX_CONTAINS || keyword == KEY_UNEVALUATED_ITEMS ||
           keyword == KEY_UNEVALUATED_PROPERTIES;
}

/* Whether the keyword beside it, such as additionalProperties, depends on it. */
static bool is_read_by_sibling(enum keyword keyword)
{
    return keyword == KEY_PROPERTIES || keyword == KEY_PATTERN_PROPERTIES ||
           keyword == KEY_PREFIX_ITEMS || keyword == KEY_ITEMS;
}

static int compile_rules(struct compiler *compiler, const struct node *schema, bool is_only_ref)
{
    struct note *note = note_of(compiler->schema, schema);
    const struct node **link = &note->first_rule;
    for (enum keyword keyword = 0; keyword < KEY_COUNT; keyword++) {
        const struct node *rule = node_keyword(schema, keywords[keyword].name);
        bool only_holds_schemas = keyword == KEY_DEFS || keyword == KEY_DEFINITIONS;
        if (!rule || (is_only_ref && keyword != KEY_REF && !only_holds_schemas))
            continue;
        int rc = compile_form(compiler, rule, keywords[keyword].form);
        compiler->needs_every_rule |=
            can_invert(keyword) || (rc < 0 && is_read_by_sibling(keyword));
        if (tolerate(compiler, rc) < 0)
            return rc;
        if (rc < 0)
            continue;
        note_of(compiler->schema, rule)->keyword = keyword;
        note->is_constant |= keyword == KEY_CONST || keyword == KEY_ENUM;
        note->has_unevaluated |=
            keyword == KEY_UNEVALUATED_ITEMS || keyword == KEY_UNEVALUATED_PROPERTIES;
        *link = rule;
        link = &note_of(compiler->schema, rule)->next_rule;
    }
    return 0;
}

static int compile_schema(struct compiler *compiler, const struct node *schema)
{
    struct note *note = note_of(compiler->schema, schema);
    if (compiler->work > MAX_WORK || compiler->depth == MAX_DEPTH)
        return refuse(compiler, schema, "makes the schema too complex");
    if (schema->kind == NODE_BOOLEAN || note->is_compiled)
        return 0;
    if (schema->kind != NODE_OBJECT)
        return tolerate(compiler,
                        refuse(compiler, schema, "must be a schema: an object, true or false"));

    uint32_t outer_resource = compiler->resource;
    int rc = tolerate(compiler, read_dialect(compiler, schema));
    bool is_only_ref = compiler->schema->dialect <= DRAFT_7 && node_keyword(schema, "$ref");
    if (rc == 0 && !is_only_ref)
        rc = tolerate(compiler, read_names(compiler, schema));
    note->is_compiled = true;
    note->is_nullable = node_is_nullable(schema);
    note->resource = compiler->resource;
    compiler->depth++;
    if (rc == 0)
        rc = compile_rules(compiler, schema, is_only_ref);
    compiler->depth--;
    compiler->resource = outer_resource;
    return rc;
}

static void enter_resource_of(struct compiler *compiler, const struct node *node)
{
    while (!note_of(compiler->schema, node)->is_compiled)
        node = node_parent(node);
    compiler->resource = note_of(compiler->schema, node)->resource;
}

static const struct node *find_target(struct compiler *compiler, const struct node *ref)
{
    enter_resource_of(compiler, ref);
    const struct schema_name *all = buf_items(&compiler->resources, struct schema_name);
    const struct schema_name *resource = &all[compiler->resource];
    struct span fragment = ref->text, uri;
    span_cut(&fragment, '#', &uri);
    if (uri.len) {
        auto_buf struct buf resolved = { 0 };
        add_resolved(&resolved, compiler, uri);
        resource = find_name(compiler, &compiler->resources, buf_span(&resolved), 0);
        if (!resource || resolved.failed)
            return NULL;
    }
    if (!fragment.len || fragment.data[0] == '/')
        return node_follow(resource->schema, fragment, &compiler->work);
    const struct schema_name *anchor =
        find_name(compiler, &compiler->anchors, fragment, (uint32_t)(resource - all));
    return anchor ? anchor->schema : NULL;
}

/* A target may lie where no keyword leads. Compiling it can add more references. */
static int resolve_refs(struct compiler *compiler)
{
    compiler->are_names_closed = true;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < buf_count(&compiler->refs, void *); i++) {
        const struct node *ref = buf_items(&compiler->refs, const struct node *)[i];
        const struct node *target = find_target(compiler, ref);
        /* The reference itself has no rules, so as a target it allows anything. */
        note_of(compiler->schema, ref)->target = target ?: ref;
        if (!target) {
            rc = refuse(compiler, ref, "names nothing in this schema, and none other is fetched");
            rc = tolerate(compiler, rc);
            continue;
        }
        enter_resource_of(compiler, target);
        rc = compile_schema(compiler, target);
    }
    return rc;
}

static void free_names(struct buf *names)
{
    buf_each(names, struct schema_name, name)
        buf_free(&name->text);
    buf_free(names);
}

static void compiler_free(struct compiler *compiler)
{
    free_names(&compiler->resources);
    free_names(&compiler->anchors);
    buf_free(&compiler->refs);
    schema_free(compiler->schema);
}

static int compile_document(struct span json, struct schema **out, struct error *omission,
                            struct error *err)
{
    if (json.len > MAX_SCHEMA_BYTES)
        return fail(err, ERR_INVALID, "the schema is larger than %d bytes", MAX_SCHEMA_BYTES);
    struct schema *schema = calloc(1, sizeof(*schema));
    auto_with(compiler_free) struct compiler compiler = { schema, .omission = omission,
                                                          .err = err };
    if (!schema)
        return lack_memory(&compiler);
    int rc = tree_parse(json, &schema->tree, err);
    if (rc < 0)
        return fail(err, rc, "the schema %s", err->message);
    const struct node *root = schema->tree.root;
    schema->dialect = DRAFT_2020;
    schema->notes = calloc(root->size, sizeof(*schema->notes));
    if (!schema->notes)
        return lack_memory(&compiler);

    rc = add_name(&compiler, &compiler.resources, root, span_of(""), 0);
    if (rc == 0)
        rc = compile_schema(&compiler, root);
    if (rc == 0)
        rc = resolve_refs(&compiler);
    if (rc < 0)
        return rc;
    if (omission && omission->message[0] && compiler.needs_every_rule)
        note_of(schema, root)->first_rule = NULL;
    *out = take_pointer(&compiler.schema);
    return 0;
}

int schema_compile(struct span json, struct schema **out, struct error *err)
{
    return compile_document(json, out, NULL, err);
}

int schema_compile_leniently(struct span json, struct schema **out, struct error *omission,
                             struct error *err)
{
    omission->message[0] = '\0';
    return compile_document(json, out, omission, err);
}

void schema_free(struct schema *schema)
{
    if (!schema)
        return;
    for (size_t i = 0; schema->notes && i < schema->tree.root->size; i++) {
        pattern_free(schema->notes[i].pattern);
        free(schema->notes[i].choices);
    }
    free(schema->notes);
    tree_free(&schema->tree);
    free(schema);
}
