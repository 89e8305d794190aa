#include "gateway/mask.h"

#include "base/base64.h"
#include "base/text.h"
#include "http/head.h"

#include <ctype.h>
#include <stdio.h>

enum {
    /* Anything shorter turns up in ordinary text, and is quickly guessed anyway. */
    MIN_SECRET_BYTES = 4,
    /* A shorter part of a secret is more likely a word like "git" than the secret. */
    MIN_PART_BYTES = 8,
    MAX_ESCAPE_BYTES = 6
};

static bool is_plain(char c)
{
    return (isascii(c) && isalnum(c)) || c == '-' || c == '_' || c == '.';
}

static void add_needle(struct buf *needles, const char *host, struct span secret)
{
    if (secret.len < MIN_SECRET_BYTES)
        return;
    struct needle needle = { 0 };
    snprintf(needle.host, sizeof(needle.host), "%s", host);
    buf_add_span(&needle.text, secret);
    for (size_t i = 0; i < secret.len; i++) {
        needle.plain_bytes += needle.plain_bytes == i && is_plain(secret.data[i]);
        needle.max_bytes += is_plain(secret.data[i]) ? 1 : MAX_ESCAPE_BYTES;
    }
    needles->failed |= needle.text.failed;
    buf_add(needles, &needle, sizeof(needle));
    if (needles->failed)
        buf_free(&needle.text);
}

/* A user's name is in every URL and commit. It is a key only where it dwarfs the password. */
static void add_user_and_password(struct buf *needles, const char *host, struct span encoded)
{
    auto_buf struct buf pair = { 0 };
    if (!base64_decode(&pair, encoded, BASE64_PADDED) || !http_is_value(buf_span(&pair)))
        return;
    struct span password = buf_span(&pair), user;
    add_needle(needles, host, password);
    span_cut(&password, ':', &user);
    if (user.len >= MIN_PART_BYTES && user.len >= 2 * password.len &&
        !memchr(user.data, '@', user.len))
        add_needle(needles, host, user);
    if (password.len >= MIN_PART_BYTES)
        add_needle(needles, host, password);
}

/* A server that says "no such token: …" leaves the scheme out. */
void needles_add(struct buf *needles, const char *host, const char *prefix, struct span value)
{
    struct span token = value, scheme;
    bool has_scheme = span_cut(&token, ' ', &scheme);
    token = text_trim(token);
    bool is_known = has_scheme && http_name_among(scheme, "basic bearer token");
    if (!is_known)
        add_needle(needles, host, value);
    if (is_known || token.len >= MIN_PART_BYTES)
        add_needle(needles, host, token);
    if (span_is_caseless(has_scheme ? scheme : text_trim(span_of(prefix)), "basic"))
        add_user_and_password(needles, host, has_scheme ? token : value);
}

void needles_free(struct buf *needles)
{
    buf_each(needles, struct needle, needle)
        buf_free(&needle->text);
    buf_free(needles);
}

static bool applies(const struct mask *mask, const struct needle *needle, bool is_tenants)
{
    return needle->is_tenants == is_tenants && host_matches(needle->host, mask->host);
}

/*
 * A tenant's secrets are not masked on a host for which the operator has one. The tenant could set
 * as its secret the text before the operator's plus a guess at its start, and see from what is
 * masked whether the guess is right.
 */
static bool uses_tenants(const struct mask *mask)
{
    buf_each(mask->needles, const struct needle, needle)
        if (applies(mask, needle, false))
            return false;
    return true;
}

size_t mask_longest(const struct mask *mask)
{
    size_t longest = 0;
    bool is_tenants = uses_tenants(mask);
    buf_each(mask->needles, const struct needle, needle)
        if (applies(mask, needle, is_tenants))
            longest = MAX(longest, needle->max_bytes);
    return longest;
}

static void forget_released(struct mask *mask)
{
    buf_drop_front(&mask->text, mask->released_bytes);
    mask->released_bytes = 0;
}

void mask_add(struct mask *mask, struct span bytes)
{
    forget_released(mask);
    buf_add_span(&mask->text, bytes);
}

size_t mask_waiting(const struct mask *mask)
{
    return mask->text.len - mask->released_bytes;
}

static bool is_usual(char c)
{
    return (isascii(c) && isalnum(c)) || (c && strchr("-._~+/=%\\:&#;", c));
}

static bool has_only_usual_needles(const struct mask *mask)
{
    bool is_tenants = uses_tenants(mask);
    buf_each(mask->needles, const struct needle, needle)
        for (size_t i = 0; applies(mask, needle, is_tenants) && i < needle->text.len; i++)
            if (!is_usual(needle->text.data[i]))
                return false;
    return true;
}

/*
 * It must not depend on whether these bytes do start a secret. A guest could have a guess echoed,
 * watch whether it is held back, and so learn the secret a byte at a time.
 */
size_t mask_undecided(const struct mask *mask)
{
    size_t longest = mask_longest(mask), count = 0;
    bool only_usual = has_only_usual_needles(mask);
    for (; count + 1 < longest && count < mask_waiting(mask); count++) {
        char c = mask->text.data[mask->text.len - 1 - count];
        if (only_usual ? !is_usual(c) : ascii_is_control(c) && c != '\t')
            break;
    }
    return count;
}

struct range {
    size_t start, end;
};

/* The length of the escape for `c` that the text starts with, in a URL, JSON or HTML, or zero. */
static size_t escape_len(struct span text, char c)
{
    static const char *const formats[] = { "%%%02x", "\\u%04x", "&#x%x;", "&#%d;", "\\%c" };
    if (!text.len || !strchr("%\\&", text.data[0]))
        return c == ' ' && span_starts(text, "+");
    for (size_t i = 0; i < ARRAY_LEN(formats); i++) {
        char escape[MAX_ESCAPE_BYTES + 1];
        size_t len = (size_t)snprintf(escape, sizeof(escape), formats[i], (uint8_t)c);
        if (len <= text.len && strncasecmp(text.data, escape, len) == 0)
            return len;
    }
    return 0;
}

/* Encoders differ in which characters they escape, so each may be spelt either way. */
static size_t match_len(struct span text, const struct needle *needle)
{
    struct span secret = buf_span(&needle->text);
    size_t at = 0, i = 0;
    for (; i < secret.len && at < text.len; i++) {
        size_t len = is_plain(secret.data[i]) ? 0 : escape_len(span_skip(text, at), secret.data[i]);
        if (!len && text.data[at] != secret.data[i])
            break;
        at += len ?: 1;
    }
    if (i == secret.len)
        return at;
    /* It may itself hold what looks like an escape. */
    text.len = MIN(text.len, secret.len);
    return span_equal(text, secret) ? secret.len : 0;
}

/* Those that start before `limit`. One that starts later is found again when its turn comes. */
static void find_matches(const struct buf *text, size_t limit, const struct needle *needle,
                         struct buf *out)
{
    struct range last = { 0 };
    for (size_t at = 0; at < limit; at++) {
        const char *found =
            memmem(text->data + at, text->len - at, needle->text.data, needle->plain_bytes);
        if (!found || (at = (size_t)(found - text->data)) >= limit)
            break;
        size_t len = match_len(span_skip(buf_span(text), at), needle);
        if (len && at > last.end) {
            buf_add(out, &last, sizeof(last));
            last.start = at;
        }
        last.end = len ? MAX(last.end, at + len) : last.end;
    }
    buf_add(out, &last, sizeof(last));
}

struct span mask_release(struct mask *mask, size_t kept_bytes)
{
    forget_released(mask);
    size_t count = mask->text.len - kept_bytes;
    /* All are found before any is replaced, since one secret can overlap another. */
    auto_buf struct buf ranges = { 0 };
    buf_add(&ranges, &(struct range){ 0, mask->covered_bytes }, sizeof(struct range));
    bool is_tenants = uses_tenants(mask);
    buf_each(mask->needles, const struct needle, needle)
        if (applies(mask, needle, is_tenants))
            find_matches(&mask->text, count, needle, &ranges);
    mask->text.failed |= ranges.failed || mask->needles->failed;
    if (mask->text.failed || !count)
        return span_of("");
    mask->covered_bytes = 0;
    buf_each(&ranges, const struct range, range) {
        memset(mask->text.data + range->start, '*', MIN(range->end, count) - range->start);
        mask->has_masked |= range->end > 0;
        mask->covered_bytes = MAX(mask->covered_bytes, range->end - MIN(range->end, count));
    }
    mask->released_bytes = count;
    return (struct span){ mask->text.data, count };
}

void mask_free(struct mask *mask)
{
    buf_free(&mask->text);
    mask->released_bytes = mask->covered_bytes = 0;
}
