/* What compile.c leaves for check.c, and what that leaves for explain.c. */
#pragma once

#include "schema/pattern.h"
#include "schema/schema.h"
#include "schema/tree.h"

/* In the order in which they are checked: the most telling first, and the unevaluated last. */
enum keyword {
    KEY_TYPE,
    KEY_CONST,
    KEY_ENUM,
    KEY_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_MULTIPLE_OF,
    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_PATTERN,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_PREFIX_ITEMS,
    KEY_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_CONTAINS,
    KEY_MIN_CONTAINS,
    KEY_MAX_CONTAINS,
    KEY_UNIQUE_ITEMS,
    KEY_PROPERTIES,
    KEY_REQUIRED,
    KEY_PATTERN_PROPERTIES,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    KEY_DEPENDENCIES,
    KEY_DEPENDENT_REQUIRED,
    KEY_DEPENDENT_SCHEMAS,
    KEY_REF,
    KEY_ALL_OF,
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_NOT,
    KEY_IF,
    KEY_THEN,
    KEY_ELSE,
    KEY_UNEVALUATED_ITEMS,
    KEY_UNEVALUATED_PROPERTIES,
    KEY_DEFS,
    KEY_DEFINITIONS,
    KEY_DYNAMIC_REF,
    KEY_RECURSIVE_REF,
    KEY_COUNT,
};

/* What a keyword's value has to be. A map is an object, each of whose members has that form. */
enum form {
    FORM_ANY,
    FORM_TYPES,
    FORM_CHOICES,
    FORM_NUMBER,
    FORM_NUMBER_OR_FLAG,
    FORM_DIVISOR,
    FORM_COUNT,
    FORM_FLAG,
    FORM_STRING,
    FORM_STRINGS,
    FORM_STRINGS_MAP,
    FORM_PATTERN,
    FORM_PATTERN_MAP, /* Schemas, under keys that are patterns. */
    FORM_SCHEMA,
    FORM_SCHEMAS,
    FORM_SCHEMA_MAP,
    FORM_ITEMS,
    FORM_DEPENDENCY,
    FORM_DEPENDENCY_MAP,
    FORM_REF,
    FORM_UNSUPPORTED,
};

struct step;

struct keyword_row {
    const char *name;
    enum form form;
    /* NULL if only a keyword beside it, or a $ref, reads it. */
    int (*check)(const struct step *step);
    enum node_kind applies_to; /* NODE_NULL stands for every kind. */
};

extern const struct keyword_row keywords[KEY_COUNT];

enum dialect {
    DRAFT_4,
    DRAFT_7, /* Also draft 6. */
    DRAFT_2019,
    DRAFT_2020,
};

/* One for each node. A rule is the value of a keyword, and may be a schema too. */
struct note {
    const struct node *first_rule, *next_rule;
    const struct node *target;   /* The schema that a $ref points to. */
    const struct node **choices; /* An enum's values, sorted. */
    struct pattern *pattern;
    double limit;
    enum keyword keyword;
    uint32_t resource;
    uint8_t types;
    bool is_compiled, has_unevaluated, is_constant, is_nullable;
};

struct schema {
    struct tree tree;
    struct note *notes;
    enum dialect dialect;
};

static inline struct note *note_of(const struct schema *schema, const struct node *node)
{
    return &schema->notes[node - schema->tree.root];
}

/* Draft 4 makes a bound exclusive with a flag beside it. */
bool bound_is_exclusive(const struct schema *schema, const struct node *rule);

struct mismatch {
    const struct node *value;
    const struct node *detail; /* The missing key, or the earlier of two equal items. */
    /* The rule that failed, and any others of type, const or enum that would have done instead. */
    const struct node *rules[8];
    uint8_t rule_count; /* 0 if rules[0] is the schema `false`. */
    bool has_other_forms;
};

/* Adds the way from the root to a node, as JavaScript would write it. */
void explain_path(struct buf *out, const char *root_name, const struct node *node);
void explain_mismatch(struct buf *out, const struct schema *schema,
                      const struct mismatch *mismatch);

/* Makes `text` the message, cut to fit, and returns ERR_INVALID. */
int explain_refusal(const struct buf *text, struct error *err);
