/* A test of one text: by exact value, by prefix or by pattern. */
#pragma once

#include "base/error.h"
#include "http/target.h"

enum match_kind {
    MATCH_ANY,
    MATCH_EXACT,
    MATCH_PREFIX,
    MATCH_PATTERN
};

enum subject {
    SUBJECT_TEXT,
    SUBJECT_PATH,
    SUBJECT_HEADER_NAME
};

/* A zeroed matcher matches everything. */
struct matcher {
    enum match_kind kind;
    enum subject subject;
    struct buf texts[READING_COUNT];
    struct pcre2_real_code_8 *patterns[READING_COUNT];
};

/* The message completes a sentence about the text. `out` needs matcher_free() either way. */
int matcher_compile(struct matcher *out, enum match_kind kind, enum subject subject,
                    struct span text, struct error *err);
void matcher_free(struct matcher *matcher);

enum {
    /* For all the patterns that one request meets, in steps and in bytes passed over. */
    MATCH_BUDGET = 2000000
};

/* 1, 0, or a negative errno once the budget is spent. Loosely, a path's case and final slash do not
 * count. */
int matcher_test(const struct matcher *matcher, enum reading reading, struct span text,
                 size_t *budget);
