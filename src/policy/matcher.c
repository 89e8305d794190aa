#include "policy/matcher.h"

#include "base/text.h"

#include <errno.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MAX_STEPS = 200000,
    MAX_HEAP_KIB = 4096
};

static int compile_pattern(struct matcher *out, struct span text, struct error *err)
{
    /* A line feed in a decoded value must not end what "$" and "." see. */
    uint32_t options = PCRE2_DOLLAR_ENDONLY | PCRE2_DOTALL | PCRE2_NEVER_UTF |
                       (out->subject == SUBJECT_HEADER_NAME ? PCRE2_CASELESS : 0);
    int code;
    size_t offset;
    out->pattern = pcre2_compile((PCRE2_SPTR)text.data, text.len, options, &code, &offset, NULL);
    if (out->pattern)
        return 0;
    PCRE2_UCHAR problem[200];
    pcre2_get_error_message(code, problem, sizeof(problem));
    return fail(err, -EINVAL, "is not a valid pattern: %s, at byte %zu", problem, offset);
}

int matcher_compile(struct matcher *out, enum match_kind kind, enum subject subject,
                    struct span text, struct error *err)
{
    *out = (struct matcher){ kind, subject };
    if (kind == MATCH_PATTERN)
        return compile_pattern(out, text, err);
    /* Any other could never match, and a rule that denies would seem to work. */
    if (subject == SUBJECT_PATH &&
        (memchr(text.data, '?', text.len) || !path_read(text, out->texts)))
        return fail(err, -EINVAL, "must be a plain path that starts with /, and has no query");
    for (size_t i = 0; i < READING_COUNT; i++) {
        if (subject != SUBJECT_PATH)
            buf_add_span(&out->texts[i], text);
        if (out->texts[i].failed)
            return fail(err, -ENOMEM, "does not fit in memory");
    }
    return 0;
}

void matcher_free(struct matcher *matcher)
{
    for (size_t i = 0; i < READING_COUNT; i++)
        buf_free(&matcher->texts[i]);
    pcre2_code_free(take_pointer(&matcher->pattern));
}

static int test_pattern(const pcre2_code *pattern, struct span text)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int rc = PCRE2_ERROR_NOMEMORY;
    if (match && limits) {
        pcre2_set_match_limit(limits, MAX_STEPS);
        pcre2_set_heap_limit(limits, MAX_HEAP_KIB);
        rc = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.len, 0, 0, match, limits);
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    return rc >= 0 ? 1 : rc == PCRE2_ERROR_NOMATCH ? 0 : -E2BIG;
}

int matcher_test(const struct matcher *matcher, enum reading reading, struct span text)
{
    if (matcher->kind == MATCH_ANY)
        return 1;
    if (matcher->kind == MATCH_PATTERN)
        return test_pattern(matcher->pattern, text);
    struct span wanted = buf_span(&matcher->texts[reading]);
    if (matcher->kind == MATCH_PREFIX)
        text.len = MIN(text.len, wanted.len);
    return matcher->subject == SUBJECT_HEADER_NAME ? http_name_is(text, wanted.data)
                                                   : span_equal(text, wanted);
}
