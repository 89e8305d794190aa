#include "image/dockerignore.h"

#include "base/text.h"
#include "image/glob.h"

#define WILDCARDS "*?[\\"
#define EXCEPTION '!'
#define EXCLUSION '-'

void dockerignore_free(struct dockerignore *ignore)
{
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
    if (!path.len)
        return 0;
    if (!glob_is_valid(path.data))
        return fail(err, ERR_INVALID, "\"%.200s\" is not a pattern", path.data);

    buf_add_char(&ignore->patterns, is_exception ? EXCEPTION : EXCLUSION);
    strings_add(&ignore->patterns, path.data);
    return ignore->patterns.failed ? fail_memory(err) : 0;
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

/* The last pattern that matches decides. In doubt, a file stays on the host. */
bool dockerignore_excludes(const struct dockerignore *ignore, const char *path)
{
    auto_buf struct buf scratch = { 0 };
    bool is_excluded = false;
    struct span patterns = buf_span(&ignore->patterns);
    for (const char *pattern; (pattern = strings_next(&patterns));) {
        bool would_change = is_excluded == (pattern[0] == EXCEPTION);
        if (would_change && glob_matches_within(pattern + 1, span_of(path), &scratch))
            is_excluded = !is_excluded;
    }
    return is_excluded || scratch.failed;
}

bool dockerignore_may_except_within(const struct dockerignore *ignore, const char *folder)
{
    struct span patterns = buf_span(&ignore->patterns);
    for (const char *pattern; (pattern = strings_next(&patterns));) {
        if (pattern[0] != EXCEPTION)
            continue;

        struct span literal = { pattern + 1, strcspn(pattern + 1, WILDCARDS) };
        if (memcmp(literal.data, folder, MIN(literal.len, strlen(folder))) == 0)
            return true;
    }
    return false;
}
