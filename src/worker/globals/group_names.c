/*
 * ES2025 lets the alternatives of a pattern use the same name for a group, which QuickJS refuses.
 * So the linker puts these between it and its pattern library. A repeated name is compiled with a
 * suffix, and each match shows the name once, for the group that took part.
 */
#include "base/buf.h"
#include "worker/channel.h"

#define SUFFIX "$again"

enum {
    /* As in QuickJS. */
    MAX_GROUPS = 255,
    MAX_DEPTH = 1024,
    UNICODE_SETS = 1 << 8
};

typedef uint8_t *compiler(int *len, char *error, int error_size, const char *pattern,
                          size_t pattern_len, int flags, void *context);
typedef int matcher(uint8_t **captures, const uint8_t *code, const uint8_t *text, int start,
                    int len, int is_wide, void *context);
typedef const char *name_reader(const uint8_t *code);

compiler real_compile __asm__("__real_lre_compile"), wrapped_compile __asm__("__wrap_lre_compile");
matcher real_exec __asm__("__real_lre_exec"), wrapped_exec __asm__("__wrap_lre_exec");
name_reader real_names __asm__("__real_lre_get_groupnames"), wrapped_names
    __asm__("__wrap_lre_get_groupnames");
int lre_get_capture_count(const uint8_t *code);

static bool has_renamed;
static uint8_t **last_captures;

struct scan {
    struct span rest;
    int flags, class_depth;
};

/* Takes one unit of the pattern. It is empty for what is escaped or in a class, but for "\k<". */
static struct span next_token(struct scan *it, struct span *taken)
{
    struct span rest = it->rest;
    bool has_name =
        span_starts(rest, "\\k<") ||
        (span_starts(rest, "(?<") && !span_starts(rest, "(?<=") && !span_starts(rest, "(?<!"));
    const char *end = has_name && !it->class_depth ? memchr(rest.data, '>', rest.len) : NULL;
    size_t len = 1;
    if (end)
        len = (size_t)(end - rest.data);
    else if (rest.data[0] == '\\')
        len = MIN(rest.len, 2U);
    *taken = (struct span){ rest.data, len };
    it->rest = span_skip(rest, len);
    if (span_is(*taken, "[") && (!it->class_depth || it->flags & UNICODE_SETS))
        it->class_depth++;
    else if (span_is(*taken, "]") && it->class_depth)
        it->class_depth--;
    return it->class_depth || (rest.data[0] == '\\' && !end) ? span_of("") : *taken;
}

struct groups {
    struct span names[MAX_GROUPS];
    size_t count;
};

/* False if two with one name could both take part in a match. */
static bool groups_find(struct scan scan, struct groups *out)
{
    /* For each open bracket: the groups before it, and those before its present alternative. */
    struct {
        size_t before, before_alternative;
    } open[MAX_DEPTH] = { { 0 } };
    size_t depth = 0;
    while (scan.rest.len) {
        struct span taken, token = next_token(&scan, &taken);
        if (span_starts(token, "(?<")) {
            if (out->count == MAX_GROUPS)
                return false;
            out->names[out->count] = span_skip(token, 3);
            for (size_t i = 0; i < out->count; i++) {
                bool may_clash = span_equal(out->names[i], out->names[out->count]);
                for (size_t level = 0; may_clash && level <= depth; level++)
                    may_clash = i < open[level].before || i >= open[level].before_alternative;
                if (may_clash)
                    return false;
            }
            out->count++;
        }
        if (span_starts(token, "(")) {
            if (++depth == MAX_DEPTH)
                return false;
            open[depth].before = open[depth].before_alternative = out->count;
        } else if (span_is(token, "|")) {
            open[depth].before_alternative = out->count;
        } else if (span_is(token, ")") && depth) {
            depth--;
        }
    }
    return true;
}

/* A reference to a group that took no part matches nothing, so one to each will do. */
static void add_references(struct buf *out, const struct groups *groups, struct span name)
{
    buf_printf(out, "(?:\\k<%.*s>", SPAN_ARGS(name));
    for (size_t i = 0, seen = 0; i < groups->count; i++)
        if (span_equal(groups->names[i], name) && seen++)
            buf_printf(out, "\\k<%.*s" SUFFIX "%zu>", SPAN_ARGS(name), i);
    buf_add_char(out, ')');
}

static void rename_groups(struct scan scan, const struct groups *groups, struct buf *out)
{
    for (size_t index = 0; scan.rest.len;) {
        struct span taken, token = next_token(&scan, &taken);
        if (span_starts(token, "\\k<")) {
            add_references(out, groups, span_skip(token, 3));
            scan.rest = span_skip(scan.rest, 1);
            continue;
        }
        buf_add_span(out, taken);
        if (!span_starts(token, "(?<"))
            continue;
        size_t first = 0;
        while (!span_equal(groups->names[first], groups->names[index]))
            first++;
        if (first < index)
            buf_printf(out, SUFFIX "%zu", index);
        index++;
    }
}

uint8_t *wrapped_compile(int *len, char *error, int error_size, const char *pattern,
                         size_t pattern_len, int flags, void *context)
{
    uint8_t *code = real_compile(len, error, error_size, pattern, pattern_len, flags, context);
    if (code || strcmp(error, "duplicate group name") != 0)
        return code;
    struct scan scan = { { pattern, pattern_len }, flags };
    struct groups groups = { .count = 0 };
    auto_buf struct buf renamed = { 0 };
    if (!groups_find(scan, &groups))
        return NULL;
    rename_groups(scan, &groups, &renamed);
    require_memory(!renamed.failed);
    has_renamed = true;
    return real_compile(len, error, error_size, renamed.data, renamed.len, flags, context);
}

int wrapped_exec(uint8_t **captures, const uint8_t *code, const uint8_t *text, int start, int len,
                 int is_wide, void *context)
{
    last_captures = captures;
    return real_exec(captures, code, text, start, len, is_wide, context);
}

/* QuickJS asks just after a match. Each group has a name, which may be empty, and a NUL. */
const char *wrapped_names(const uint8_t *code)
{
    static struct buf shown;
    const char *name = real_names(code);
    if (!name || !has_renamed)
        return name;
    buf_truncate(&shown, 0);
    for (size_t i = 1; i < (size_t)lre_get_capture_count(code); i++, name += strlen(name) + 1) {
        const char *suffix = strstr(name, SUFFIX);
        if (!suffix)
            buf_add_str(&shown, name);
        else if (last_captures[2 * i] && last_captures[2 * i + 1])
            buf_add(&shown, name, (size_t)(suffix - name));
        buf_add_char(&shown, '\0');
    }
    require_memory(!shown.failed);
    return shown.data;
}
