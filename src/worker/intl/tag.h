/* Checks BCP 47 language tags, and makes them canonical. */
#pragma once

#include "worker/builtin.h"

enum {
    TAG_SIZE = 256
};

/* Whether it has from `min` to `max` characters, all of these kinds. */
enum {
    LETTERS = 1,
    DIGITS = 2
};
bool subtag_is(struct span subtag, unsigned kinds, size_t min, size_t max);

/* False, without throwing, unless it is a well-formed Unicode locale identifier that fits. */
bool tag_make_canonical(struct span given, char out[TAG_SIZE]);

/* Replaces the old names in a well-formed tag. False if the result does not fit. */
bool aliases_replace(char tag[TAG_SIZE]);

/* The length of a canonical tag without its extensions. */
size_t tag_base_len(const char *tag);

/* A key's value in the "-u-" extension: "true" if it has none, and empty if it is absent. */
struct span tag_keyword(const char *tag, const char *key);

/* The `locales` argument, as a new array of canonical tags without repeats. */
JSValue tags_read(JSValueConst locales);
