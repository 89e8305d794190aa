/* From the locales and options that a script gives, to the locale that ICU gets. */
#pragma once

#include "worker/intl/options.h"
#include "worker/intl/tag.h"

/* In the order of their keys in a tag. */
enum keyword {
    CALENDAR,
    COLLATION,
    HOUR_CYCLE,
    CASE_FIRST,
    NUMERIC,
    NUMBERING_SYSTEM,
    KEYWORD_COUNT
};

enum {
    KEYWORD_SIZE = 24,
    BASE_SIZE = 24
};

struct locale {
    char base[BASE_SIZE]; /* One that ICU has. */
    char in_tag[KEYWORD_COUNT][KEYWORD_SIZE], in_options[KEYWORD_COUNT][KEYWORD_SIZE];
};

/* For the run. False, without throwing, if ICU has no such locale. */
bool locale_enter(struct span tag);

/* The first of the locales that ICU has, or else the run's. False if it threw. */
bool locale_choose(JSValueConst locales, struct locale *out);

/* Whether ICU has this canonical tag, or a shorter form of it. */
bool locale_is_available(const char *tag);

/* It has no effect, since both ways of matching are a look-up, but it must be valid. */
void locale_read_matcher(struct intl_options *options);

/* The options `calendar`, `collation` and `numberingSystem`. */
void locale_read_keyword(struct locale *locale, enum keyword keyword, struct intl_options *options);

/*
 * Keeps only the keywords whose bits are in `wanted`. A tag's value that ICU lacks is dropped, and
 * an option's throws.
 */
bool locale_settle(struct locale *locale, unsigned wanted);

/* After that, the value in force, which is empty for the locale's own. */
const char *locale_keyword(const struct locale *locale, enum keyword keyword);

/* ICU's name for it, with its calendar, collation and numbering system. */
struct locale_id {
    char text[TAG_SIZE];
};
struct locale_id locale_id(const struct locale *locale);

/* For resolvedOptions(). */
void locale_add_tag(const struct locale *locale, JSValueConst out);
void locale_add_numbering_system(const struct locale *locale, JSValueConst out);

/* Adds each value that ICU has for one of those three, and a space. */
void locale_list_values(const char *base, enum keyword keyword, struct buf *out);
