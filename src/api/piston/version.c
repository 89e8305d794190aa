#include "api/piston/version.h"

#include "base/text.h"

#define DIGITS "0123456789"
#define LABEL_CHARACTERS DIGITS ".-abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* "1.2" and "1.2.x" both have a count of two. */
struct bound {
    struct version version;
    size_t count;
    bool is_prerelease;
};

static struct span take_run(struct span *rest, const char *characters)
{
    struct span run = { rest->data, 0 };
    while (run.len < rest->len && rest->data[run.len] && strchr(characters, rest->data[run.len]))
        run.len++;
    *rest = span_skip(*rest, run.len);
    return run;
}

static bool take(struct span *rest, const char *prefix)
{
    bool is_there = span_starts(*rest, prefix);
    *rest = span_skip(*rest, is_there ? strlen(prefix) : 0);
    return is_there;
}

static bool take_number(struct span *rest, uint64_t *out)
{
    struct span digits = take_run(rest, DIGITS);
    return digits.len && span_to_number(digits, UINT32_MAX, out);
}

bool version_find(struct span text, struct version *out)
{
    size_t count = 0;
    *out = (struct version){ 0 };
    while (text.len && (text.data[0] < '0' || text.data[0] > '9'))
        text = span_skip(text, 1);
    while (count < ARRAY_LEN(out->parts) && (!count || take(&text, ".")) &&
           take_number(&text, &out->parts[count]))
        count++;
    return count;
}

static bool take_bound(struct span *rest, struct bound *out)
{
    size_t index = 0;
    *out = (struct bound){ 0 };
    take_run(rest, " v");
    do {
        if (take(rest, "*") || take(rest, "x") || take(rest, "X"))
            continue;
        if (!take_number(rest, &out->version.parts[index]))
            return false;
        out->count += out->count == index;
    } while (++index < ARRAY_LEN(out->version.parts) && take(rest, "."));
    if (out->count == ARRAY_LEN(out->version.parts)) {
        out->is_prerelease = take(rest, "-") && take_run(rest, LABEL_CHARACTERS).len;
        if (take(rest, "+"))
            take_run(rest, LABEL_CHARACTERS);
    }
    return take_run(rest, " ").len || !rest->len;
}

static int compare_parts(struct version a, struct version b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a.parts[i] != b.parts[i])
            return a.parts[i] < b.parts[i] ? -1 : 1;
    return 0;
}

/* Zero for any version that the bound covers. A release comes after its prereleases. */
static int compare(struct version version, const struct bound *bound)
{
    return compare_parts(version, bound->version, bound->count) ?: bound->is_prerelease;
}

static bool passes(struct version version, struct span sign, const struct bound *bound)
{
    int order = compare(version, bound);
    size_t fixed_count = 2;
    if (span_is(sign, "^"))
        for (fixed_count = 1; fixed_count < 3 && !bound->version.parts[fixed_count - 1];)
            fixed_count++;
    if (text_among(sign, "^ ~ ~>"))
        return order >= 0 &&
               !compare_parts(version, bound->version, MIN(fixed_count, bound->count));
    if (!order)
        return !text_among(sign, "< >");
    return span_starts(sign, order < 0 ? "<" : ">");
}

/* For conditions that must all hold. Returns 1 if they do, or -1 if they are malformed. */
static int check_all(struct version version, struct span rest)
{
    struct span hyphenated = rest;
    struct bound low, high;
    if (take_bound(&hyphenated, &low) && take(&hyphenated, "- ")) {
        if (!take_bound(&hyphenated, &high) || hyphenated.len)
            return -1;
        return compare(version, &low) >= 0 && compare(version, &high) <= 0;
    }

    bool holds = true;
    while (rest.len) {
        struct span sign = take_run(&rest, "<=>^~");
        if ((sign.len && !text_among(sign, "< <= = >= > ^ ~ ~>")) || !take_bound(&rest, &low))
            return -1;
        holds &= passes(version, sign, &low);
    }
    return holds;
}

bool version_satisfies(struct version version, struct span range)
{
    bool holds = false;
    for (bool has_more = true; has_more;) {
        struct span choice;
        has_more = span_cut(&range, '|', &choice);
        int verdict = check_all(version, text_trim(choice));
        if (verdict < 0 || (has_more && !take(&range, "|")))
            return false;
        holds |= verdict;
    }
    return holds;
}
