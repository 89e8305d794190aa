#include "schema/pattern.h"

#include "base/text.h"

#include <ctype.h>
#include <errno.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MAX_SOURCE_BYTES = 16 * 1024,
    MAX_HEAP_KIB = 32 * 1024,
    MAX_GROUP_DEPTH = 250,
};

struct pattern {
    pcre2_code *code;
    size_t step_cost; /* Long classes, long counts and many groups make one step slow. */
    bool refers_back;
};

#define SPACES "\\t-\\r \\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff"
#define NOT_SPACES                                                                                 \
    "\\x00-\\x08\\x0e-\\x1f!-\\x9f\\xa1-\\u167f\\u1681-\\u1fff\\u200b-\\u2027\\u202a-\\u202e"      \
    "\\u2030-\\u205e\\u2060-\\u2fff\\u3001-\\ufefe\\uff00-\\u{10ffff}"

/* What PCRE2 must be given, outside a class and inside one. NULL leaves it to the later rules. */
static const struct {
    const char *source, *outside, *inside;
} spellings[] = {
    { ".", "[^\\n\\r\\u2028\\u2029]", "\\." },
    /* These would make POSIX classes. */
    { "[", NULL, "\\[" },
    { ":", NULL, "\\:" },
    { "=", NULL, "\\=" },
    /* PCRE2 10.42 gets these wrong: the first if it is optional, the others beside \p. */
    { "[]", "[^\\x00-\\u{10ffff}]" },
    { "\\D", NULL, "\\x00-/:-\\u{10ffff}" },
    { "\\W", NULL, "\\x00-/:-@\\[-\\^`{-\\u{10ffff}" },
    { "\\s", "[" SPACES "]", SPACES },
    { "\\S", "[^" SPACES "]", NOT_SPACES },
    { "\\v", "\\x0b", "\\x0b" },
    { "(?:", "(?:" },
    { "(?=", "(?=" },
    { "(?!", "(?!" },
    { "(?<", "(?<" },
    /* Python's syntax, which MCP servers in Python publish as it is. */
    { "(?P<", "(?<" },
    { "(?i)", "(?i)" },
    { "\\A", "^" },
    { "\\Z", "$" },
    { "\\z", "$" },
};

/* PCRE2 knows general categories by their short names alone. */
static const char *const categories[][2] = {
    { "Letter", "L" },   { "Lowercase_Letter", "Ll" }, { "Uppercase_Letter", "Lu" },
    { "Number", "N" },   { "Decimal_Number", "Nd" },   { "digit", "Nd" },
    { "Mark", "M" },     { "Punctuation", "P" },       { "Symbol", "S" },
    { "Control", "Cc" }, { "Separator", "Z" },
};

struct translation {
    struct span rest;
    struct buf *out;
    struct pattern *pattern;
    bool in_class;

    unsigned depth, lookbehind_count;
    /* For each open group, its number among the lookbehinds, or zero. */
    unsigned lookbehinds[MAX_GROUP_DEPTH];
};

static bool replace(struct translation *state, size_t len, struct span with)
{
    buf_add_span(state->out, with);
    state->rest = span_skip(state->rest, len);
    return true;
}

static bool keep(struct translation *state, size_t len)
{
    return replace(state, len, (struct span){ state->rest.data, len });
}

static bool starts_with_set(struct span text)
{
    return text.len >= 2 && text.data[0] == '\\' && text.data[1] &&
           strchr("dDsSwWpP", text.data[1]);
}

static uint32_t code_unit_at(struct span text, size_t at)
{
    char digits[5] = "";
    if (text.len >= at + 6 && span_starts(span_skip(text, at), "\\u"))
        memcpy(digits, text.data + at + 2, 4);
    return (uint32_t)strtoul(digits, NULL, 16);
}

static bool translate_property(struct translation *state)
{
    struct span name;
    keep(state, 3);
    if (!span_cut(&state->rest, '}', &name))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(categories); i++)
        if (span_is(name, categories[i][0]))
            name = span_of(categories[i][1]);
    buf_add_span(state->out, name);
    buf_add_char(state->out, '}');
    return true;
}

static bool translate_escape(struct translation *state)
{
    uint32_t high = code_unit_at(state->rest, 0), low = code_unit_at(state->rest, 6);
    if (high >> 10 == 0x36 && low >> 10 == 0x37) {
        utf8_add(state->out, 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)));
        return replace(state, 12, span_of(""));
    }
    if (span_starts(state->rest, "\\p{") || span_starts(state->rest, "\\P{"))
        return translate_property(state);
    if (state->rest.len < 2)
        return false;
    uint8_t c = (uint8_t)state->rest.data[1];
    if (c == 'c')
        return state->rest.len > 2 && isalpha((uint8_t)state->rest.data[2]) && keep(state, 3);
    state->pattern->refers_back |= c == 'k' || (c >= '1' && c <= '9');
    return (!isalpha(c) || strchr("bBdDfknrtuwWx", c)) && keep(state, 2);
}

static bool translate_next(struct translation *state)
{
    for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
        const char *with = state->in_class ? spellings[i].inside : spellings[i].outside;
        if (with && span_starts(state->rest, spellings[i].source))
            return replace(state, strlen(spellings[i].source), span_of(with));
    }
    char c = state->rest.data[0];
    if (c == '\\')
        return translate_escape(state);
    if (state->in_class) {
        state->in_class = c != ']';
        return c == '-' && starts_with_set(span_skip(state->rest, 1))
                   ? replace(state, 1, span_of("\\-"))
                   : keep(state, 1);
    }
    state->in_class = c == '[';
    size_t count = 0;
    for (size_t i = 1; c == '{' && i < state->rest.len && isdigit((uint8_t)state->rest.data[i]);
         i++)
        count = MIN(count * 10 + (size_t)(state->rest.data[i] - '0'), UINT16_MAX);
    state->pattern->step_cost = MAX(state->pattern->step_cost, count / 32);
    /* PCRE2's verbs, recursion and options. */
    return !span_starts(state->rest, "(?") && !span_starts(state->rest, "(*") && keep(state, 1);
}

/*
 * PCRE2 looks behind only by a fixed length. So one of any length becomes a lookahead that notes
 * the rest of the text, and steps back a character at a time until its pattern ends at that rest.
 * Returns whether it has taken the next token.
 */
static bool rewrite_lookbehind(struct translation *state)
{
    if (span_starts(state->rest, ")") && state->depth) {
        unsigned number = state->lookbehinds[--state->depth];
        if (number)
            buf_printf(state->out, ")(?=\\k<rest%u_>$)|(?<=(?=(?&back%u_))[^]))", number, number);
        return false;
    }
    if (!span_starts(state->rest, "(") || state->depth == MAX_GROUP_DEPTH)
        return false;
    bool is_lookbehind = span_starts(state->rest, "(?<=") || span_starts(state->rest, "(?<!");
    unsigned number = is_lookbehind ? ++state->lookbehind_count : 0;
    state->lookbehinds[state->depth++] = number;
    if (!is_lookbehind)
        return false;
    buf_printf(state->out, "(?%c(?=(?<rest%u_>[^]*))(?<back%u_>(?:", state->rest.data[3], number,
               number);
    return replace(state, strlen("(?<="), span_of(""));
}

static int translate(struct span source, bool rewrites_lookbehinds, struct pattern *pattern,
                     struct buf *out, struct error *err)
{
    struct translation state = { source, out, pattern };
    while (state.rest.len) {
        if (rewrites_lookbehinds && !state.in_class && rewrite_lookbehind(&state))
            continue;
        size_t at = source.len - state.rest.len;
        bool is_set = state.in_class && starts_with_set(state.rest);
        if (!translate_next(&state))
            return fail(err, ERR_INVALID, "has syntax that is not supported, at byte %zu", at);
        /* As in [\w-.], where it is no range. */
        if (is_set && span_starts(state.rest, "-"))
            replace(&state, 1, span_of("\\-"));
    }
    return out->failed ? fail(err, -ENOMEM, "does not fit in memory") : 0;
}

/* Leaves the pattern without code, and sets `code`, if PCRE2 refuses it. */
static int compile_text(struct pattern *pattern, struct span text, int *code, struct error *err)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context)
        return fail(err, -ENOMEM, "does not fit in memory");
    pcre2_set_compile_extra_options(context,
                                    PCRE2_EXTRA_ALT_BSUX | PCRE2_EXTRA_ALLOW_SURROGATE_ESCAPES);
    size_t offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)text.data, text.len,
                                  PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS |
                                      PCRE2_MATCH_UNSET_BACKREF | PCRE2_AUTO_CALLOUT,
                                  code, &offset, context);
    pcre2_compile_context_free(context);
    return 0;
}

int pattern_compile(struct span source, struct pattern **out, size_t *bytes, struct error *err)
{
    if (source.len > MAX_SOURCE_BYTES)
        return fail(err, ERR_INVALID, "is longer than %d bytes", MAX_SOURCE_BYTES);
    auto_buf struct buf text = { 0 };
    auto_free struct pattern *pattern = calloc(1, sizeof(*pattern));
    if (!pattern)
        return fail(err, -ENOMEM, "does not fit in memory");
    int code = 0;
    int rc = translate(source, false, pattern, &text, err);
    if (rc == 0)
        rc = compile_text(pattern, buf_span(&text), &code, err);
    /* The groups that the rewriting adds would change what a back reference's number means. */
    if (code == PCRE2_ERROR_LOOKBEHIND_NOT_FIXED_LENGTH && !pattern->refers_back) {
        buf_truncate(&text, 0);
        pattern->refers_back = true;
        rc = translate(source, true, pattern, &text, err);
        if (rc == 0)
            rc = compile_text(pattern, buf_span(&text), &code, err);
    }
    if (rc < 0)
        return rc;
    if (!pattern->code) {
        PCRE2_UCHAR problem[200];
        pcre2_get_error_message(code, problem, sizeof(problem));
        return fail(err, ERR_INVALID, "is not a pattern that can be used: %s", problem);
    }
    size_t size;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_FRAMESIZE, &size);
    pattern->step_cost += 1 + text.len / 256 + size / 512;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_SIZE, &size);
    *bytes += size;
    *out = take_pointer(&pattern);
    return 0;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

struct pattern_meter {
    size_t work, max_work, step_cost, position;
};

/* PCRE2's own limit starts afresh at each offset, and counts a whole run of bytes as one step. */
static int on_step(pcre2_callout_block *step, void *data)
{
    struct pattern_meter *meter = data;
    size_t passed = MAX(step->current_position, meter->position) - meter->position;
    meter->position = step->current_position;
    meter->work += meter->step_cost * (1 + passed / 8);
    return meter->work > meter->max_work ? PCRE2_ERROR_CALLOUT : 0;
}

int pattern_test(const struct pattern *pattern, struct span text, size_t *work, size_t max_work)
{
    struct pattern_meter meter = { *work + 4 + text.len / 16, max_work,
                                   pattern->step_cost +
                                       (pattern->refers_back ? text.len / 64 : 0) };
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    pcre2_match_data *found = pcre2_match_data_create(1, NULL);
    int rc = PCRE2_ERROR_NOMEMORY;
    if (context && found && meter.work <= max_work) {
        pcre2_set_heap_limit(context, MAX_HEAP_KIB);
        pcre2_set_callout(context, on_step, &meter);
        rc = pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.len, 0, 0, found, context);
    }
    pcre2_match_data_free(found);
    pcre2_match_context_free(context);
    *work = meter.work;
    if (rc >= 0 || rc == PCRE2_ERROR_NOMATCH)
        return rc >= 0;
    return rc <= PCRE2_ERROR_UTF8_ERR1 && rc >= PCRE2_ERROR_UTF8_ERR21 ? ERR_INVALID
                                                                       : ERR_TIMED_OUT;
}
