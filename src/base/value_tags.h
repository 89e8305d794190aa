/* The vocabulary of docs/reference/values.md, which the host checks and the worker reads and
 * writes. */
#pragma once

#include "base/reader.h"

#define VALUE_TAG_KEY "$cordon"
#define VALUE_UNDEFINED "{\"" VALUE_TAG_KEY "\":[\"undefined\"]}"

enum {
    VALUE_MAX_DEPTH = 2000,
    /* A longer BigInt is written as a tag. Python's parser would refuse the whole text. */
    VALUE_MAX_PLAIN_DIGITS = 4300
};

enum value_tag {
    TAG_UNDEFINED,
    TAG_NUMBER,
    TAG_BIGINT,
    TAG_HOLES,
    TAG_REF,
    TAG_SHARED,
    /* The rest are objects: they count as a level, and can be shared. */
    TAG_DATE,
    TAG_REGEXP,
    TAG_MAP,
    TAG_SET,
    TAG_BYTES,
    TAG_VIEW,
    TAG_ERROR,
    TAG_DICT,
    TAG_COUNT,
};

extern const char *const value_tag_names[TAG_COUNT];

/* TAG_COUNT if there is none of that name. */
enum value_tag value_tag_find(struct span name);

struct view_type {
    const char *name;
    uint32_t element_bytes;
};

enum {
    VIEW_DATA_VIEW = 0,
    VIEW_TYPE_COUNT = 13
};

extern const struct view_type view_types[VIEW_TYPE_COUNT];

/* VIEW_TYPE_COUNT if there is none of that name. */
size_t view_type_find(struct span name);

/* Whether the key is one or more "$" and then "cordon". In data, such a key gains one "$". */
bool value_key_resembles_tag(struct span key);

/* Whether the text is an integer as BigInt.prototype.toString() writes it. */
bool value_is_integer(struct span text);

/* Whether it is also beyond ±(2⁵³ − 1). A number that is spelt so is a BigInt. */
bool value_is_large_integer(struct span text);

/* Reads a dict's key that is no string. Its text is also the name of its property. */
bool value_read_literal_key(struct reader *in, struct span *text);

bool regexp_flags_valid(struct span flags);
