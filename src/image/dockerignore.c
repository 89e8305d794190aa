#include "image/dockerignore.h"

#include "base/text.h"

#include <regex.h>

#define WILDCARDS "*?[\\"

struct ignore_pattern {
    regex_t *regex;
    char *literal_start; /* All before its first wildcard. */
    bool is_exception;
};

void dockerignore_free(struct dockerignore *ignore)
{
    buf_each(&ignore->patterns, struct ignore_pattern, pattern) {
        regfree(pattern->regex);
        free(pattern->regex);
        free(pattern->literal_start);
    }
    buf_free(&ignore->patterns);
}

/* Without empty components, "." or "..", as Go's filepath.Clean() leaves a path from the root. */
static void add_clean_path(struct buf *out, struct span path)
{
    for (struct span component; path.len;) {
        span_cut(&path, '/', &component);
        if (span_is(component, "..") && out->len && !span_is(buf_span(out), "..")) {
            const char *slash = strrchr(out->data, '/');
            buf_truncate(out, slash ? (size_t)(slash - out->data) : 0);
        } else if (component.len && !span_is(component, ".")) {
            buf_printf(out, "%s%.*s", out->len ? "/" : "", SPAN_ARGS(component));
        }
    }
}

static void add_literal(struct buf *regex, char c)
{
    if (strchr(".+()|{}$^*?[\\", c))
        buf_add_char(regex, '\\');
    buf_add_char(regex, c);
}

/* Returns what follows the part of the pattern that it has translated. */
static const char *translate_next(const char *pattern, struct buf *regex)
{
    static const struct {
        const char *wildcard, *regex;
    } wildcards[] = {
        { "**/", "(.*/)?" },
        { "**", ".*" },
        { "*", "[^/]*" },
        { "?", "[^/\x80-\xbf][\x80-\xbf]*" }, /* One character of UTF-8. */
    };
    for (size_t i = 0; i < ARRAY_LEN(wildcards); i++) {
        if (span_starts(span_of(pattern), wildcards[i].wildcard)) {
            buf_add_str(regex, wildcards[i].regex);
            return pattern + strlen(wildcards[i].wildcard);
        }
    }

    if (pattern[0] == '[') {
        size_t len = strcspn(pattern, "]");
        len += pattern[len] == ']';
        buf_add(regex, pattern, len);
        return pattern + len;
    }
    pattern += pattern[0] == '\\' && pattern[1];
    add_literal(regex, pattern[0]);
    return pattern + 1;
}

static int add_pattern(struct dockerignore *ignore, const char *text, bool is_exception,
                       struct error *err)
{
    auto_buf struct buf source = { 0 };
    buf_add_char(&source, '^');
    for (const char *rest = text; *rest;)
        rest = translate_next(rest, &source);
    /* What matches a folder matches all that it holds. */
    buf_add_str(&source, "(/|$)");

    auto_free regex_t *regex = malloc(sizeof(*regex));
    auto_free char *literal_start = strndup(text, strcspn(text, WILDCARDS));
    if (source.failed || !regex || !literal_start ||
        !buf_reserve(&ignore->patterns, sizeof(struct ignore_pattern)))
        return fail_memory(err);
    if (regcomp(regex, source.data, REG_EXTENDED | REG_NOSUB) != 0)
        return fail(err, ERR_INVALID, "\"%.200s\" is not a pattern", text);

    struct ignore_pattern pattern = { take_pointer(&regex), take_pointer(&literal_start),
                                      is_exception };
    buf_add(&ignore->patterns, &pattern, sizeof(pattern));
    return 0;
}

static int parse_line(struct dockerignore *ignore, struct span line, struct error *err)
{
    if (span_starts(line, "#"))
        return 0;
    line = text_trim(line);
    if (line.len > MAX_IGNORE_PATTERN_BYTES)
        return fail(err, ERR_TOO_LARGE, "a pattern is over %d bytes", MAX_IGNORE_PATTERN_BYTES);

    bool is_exception = span_starts(line, "!");
    auto_buf struct buf path = { 0 };
    add_clean_path(&path, text_trim(span_skip(line, is_exception)));
    if (path.failed)
        return fail_memory(err);
    return path.len ? add_pattern(ignore, path.data, is_exception, err) : 0;
}

int dockerignore_parse(struct span text, struct dockerignore *out, struct error *err)
{
    for (size_t number = 1; text.len; number++) {
        struct span line;
        span_cut(&text, '\n', &line);
        int rc = parse_line(out, line, err);
        if (rc < 0)
            return fail(err, rc, "line %zu: %s", number, err->message);
    }
    return 0;
}

/* The last pattern that matches decides. */
bool dockerignore_excludes(const struct dockerignore *ignore, const char *path)
{
    const struct ignore_pattern *patterns = buf_items(&ignore->patterns, struct ignore_pattern);
    for (size_t i = buf_count(&ignore->patterns, struct ignore_pattern); i-- > 0;)
        if (regexec(patterns[i].regex, path, 0, NULL, 0) == 0)
            return !patterns[i].is_exception;
    return false;
}

bool dockerignore_may_except_within(const struct dockerignore *ignore, const char *folder)
{
    buf_each(&ignore->patterns, const struct ignore_pattern, pattern) {
        size_t common = MIN(strlen(pattern->literal_start), strlen(folder));
        if (pattern->is_exception && strncmp(pattern->literal_start, folder, common) == 0)
            return true;
    }
    return false;
}
