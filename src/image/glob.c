#include "image/glob.h"

#include "base/text.h"

static uint32_t take_character(struct span *pattern)
{
    uint32_t point;
    if (pattern->data[0] == '\\' && pattern->len > 1)
        *pattern = span_skip(*pattern, 1);
    utf8_next(pattern, &point);
    return point;
}

/* Takes a class from after its [ up to its ], and says whether it has the character. */
static bool take_class(struct span *pattern, uint32_t point)
{
    bool is_negated = span_starts(*pattern, "^"), has_it = false;
    *pattern = span_skip(*pattern, is_negated);
    while (pattern->len && pattern->data[0] != ']') {
        uint32_t low = take_character(pattern), high = low;
        if (pattern->len > 1 && pattern->data[0] == '-' && pattern->data[1] != ']') {
            *pattern = span_skip(*pattern, 1);
            high = take_character(pattern);
        }
        has_it |= low <= point && point <= high;
    }
    return has_it != is_negated;
}

/* Takes the part of a pattern that stands for one character, and says whether it is this one. */
static bool take_one(struct span *pattern, uint32_t point)
{
    char first = pattern->data[0];
    if (first != '?' && first != '[')
        return take_character(pattern) == point;

    *pattern = span_skip(*pattern, 1);
    if (first == '?')
        return point != '/';

    bool has_it = take_class(pattern, point);
    *pattern = span_skip(*pattern, pattern->len > 0);
    return has_it;
}

bool glob_is_valid(const char *text)
{
    for (struct span pattern = span_of(text); pattern.len;) {
        if (pattern.data[0] != '[') {
            take_character(&pattern);
            continue;
        }
        pattern = span_skip(pattern, 1);
        take_class(&pattern, 0);
        if (!pattern.len)
            return false;
    }
    return true;
}

/* In the rest, `ends[i]` says whether the pattern so far matches the path's first i bytes. */
static void step_stars(struct span *pattern, struct span path, bool *ends)
{
    bool is_double = span_starts(*pattern, "**"), is_folders = span_starts(*pattern, "**/");
    *pattern = span_skip(*pattern, (size_t)(1 + is_double + is_folders));
    bool is_open = ends[0];
    for (size_t i = 1; i <= path.len; i++) {
        bool is_slash = path.data[i - 1] == '/';
        is_open &= is_double || !is_slash;
        bool was_end = ends[i];
        ends[i] |= is_open && (is_slash || !is_folders);
        is_open |= was_end;
    }
}

/* Returns whether any end is left. It goes backwards, so that each moves only once. */
static bool step_one(struct span *pattern, struct span path, bool *ends)
{
    bool has_any = false;
    ends[path.len] = false;
    for (size_t i = path.len; i-- > 0;) {
        if (!ends[i])
            continue;

        struct span rest = span_skip(path, i), part = *pattern;
        uint32_t point;
        utf8_next(&rest, &point);
        ends[i] = false;
        if (take_one(&part, point))
            has_any = ends[path.len - rest.len] = true;
    }
    take_one(pattern, 0);
    return has_any;
}

bool glob_matches_within(const char *text, struct span path, struct buf *scratch)
{
    bool *ends = (bool *)buf_reserve(scratch, path.len + 1);
    if (!ends)
        return false;
    memset(ends, 0, path.len + 1);
    ends[0] = true;

    for (struct span pattern = span_of(text); pattern.len;) {
        if (pattern.data[0] == '*')
            step_stars(&pattern, path, ends);
        else if (!step_one(&pattern, path, ends))
            return false;
    }
    for (size_t i = 0; i < path.len; i++)
        if (ends[i] && path.data[i] == '/')
            return true;
    return ends[path.len];
}
