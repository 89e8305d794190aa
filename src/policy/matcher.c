#include "policy/matcher.h"

#include "base/text.h"

#include <errno.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MAX_HEAP_KIB = 4096
};

static bool is_caseless(const struct matcher *matcher, enum reading reading)
{
    return matcher->subject == SUBJECT_HEADER_NAME ||
           (matcher->subject == SUBJECT_PATH && reading == READING_LOOSE);
}

static int compile_pattern(struct matcher *out, enum reading reading, struct span text,
                           struct error *err)
{
    /* A line feed in a decoded value must not end what "$" and "." see. */
    uint32_t options = PCRE2_DOLLAR_ENDONLY | PCRE2_DOTALL | PCRE2_NEVER_UTF | PCRE2_AUTO_CALLOUT |
                       (is_caseless(out, reading) ? PCRE2_CASELESS : 0);
    int code;
    size_t offset;
    out->patterns[reading] =
        pcre2_compile((PCRE2_SPTR)text.data, text.len, options, &code, &offset, NULL);
    if (out->patterns[reading])
        return 0;
    PCRE2_UCHAR problem[200];
    pcre2_get_error_message(code, problem, sizeof(problem));
    return fail(err, ERR_INVALID, "is not a valid pattern: %s, at byte %zu", problem, offset);
}

/* A prefix can end inside a segment, which is then no dot segment: "/." is not "/". */
static bool read_path(struct matcher *out, struct span text)
{
    const char *last = memrchr(text.data, '/', text.len);
    bool is_open = out->kind == MATCH_PREFIX && last &&
                   !memchr(last, ';', text.len - (size_t)(last - text.data));
    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%.*s%s", SPAN_ARGS(text), is_open ? "x" : "");
    if (memchr(text.data, '?', text.len) || !path_read(buf_span(&path), out->texts))
        return false;
    for (size_t i = 0; i < READING_COUNT; i++)
        buf_truncate(&out->texts[i], out->texts[i].len - is_open);
    return true;
}

int matcher_compile(struct matcher *out, enum match_kind kind, enum subject subject,
                    struct span text, struct error *err)
{
    *out = (struct matcher){ kind, subject };
    if (kind == MATCH_PATTERN) {
        int rc = compile_pattern(out, READING_STRICT, text, err);
        if (rc < 0)
            return rc;
        return compile_pattern(out, READING_LOOSE, text, err);
    }
    /* Any other path could never match, so a rule that denies it would silently do nothing. */
    if (subject == SUBJECT_PATH && !read_path(out, text))
        return fail(err, ERR_INVALID, "must be a plain path that starts with /, and has no query");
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
    for (size_t i = 0; i < READING_COUNT; i++) {
        buf_free(&matcher->texts[i]);
        pcre2_code_free(take_pointer(&matcher->patterns[i]));
    }
}

struct matcher_meter {
    size_t *budget;
    size_t position;
};

static bool spend(size_t *budget, size_t cost)
{
    *budget -= MIN(*budget, cost);
    return *budget;
}

/* PCRE2's own limit starts afresh at each offset, and counts a whole run of bytes as one step. */
static int on_step(pcre2_callout_block *step, void *data)
{
    struct matcher_meter *meter = data;
    size_t passed = step->current_position - MIN(step->current_position, meter->position);
    meter->position = step->current_position;
    return spend(meter->budget, 1 + passed / 8) ? 0 : PCRE2_ERROR_CALLOUT;
}

static int test_pattern(const pcre2_code *pattern, struct span text, size_t *budget)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    struct matcher_meter meter = { budget };
    int rc = PCRE2_ERROR_NOMEMORY;
    if (match && limits && spend(budget, 16 + text.len / 64)) {
        pcre2_set_callout(limits, on_step, &meter);
        pcre2_set_heap_limit(limits, MAX_HEAP_KIB);
        rc = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.len, 0, 0, match, limits);
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    if (rc == PCRE2_ERROR_NOMATCH)
        return 0;
    return rc >= 0 ? 1 : -E2BIG;
}

static int test_text(const struct matcher *matcher, enum reading reading, struct span text,
                     size_t *budget)
{
    if (matcher->kind == MATCH_PATTERN)
        return test_pattern(matcher->patterns[reading], text, budget);
    struct span wanted = buf_span(&matcher->texts[reading]);
    if (matcher->kind == MATCH_PREFIX)
        text.len = MIN(text.len, wanted.len);
    if (matcher->subject == SUBJECT_HEADER_NAME)
        return http_name_is(text, wanted.data);
    return is_caseless(matcher, reading) ? span_is_caseless(text, wanted.data)
                                         : span_equal(text, wanted);
}

int matcher_test(const struct matcher *matcher, enum reading reading, struct span text,
                 size_t *budget)
{
    int rc = matcher->kind == MATCH_ANY ? 1 : test_text(matcher, reading, text, budget);
    if (rc != 0 || matcher->subject != SUBJECT_PATH || reading != READING_LOOSE || text.len <= 1)
        return rc;
    if (text.data[text.len - 1] == '/')
        return test_text(matcher, reading, (struct span){ text.data, text.len - 1 }, budget);
    auto_buf struct buf longer = { 0 };
    buf_add_span(&longer, text);
    buf_add_char(&longer, '/');
    return longer.failed ? -ENOMEM : test_text(matcher, reading, buf_span(&longer), budget);
}
