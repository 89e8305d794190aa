#include "gateway/mask.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "http/target.h"

#include <ctype.h>
#include <stdio.h>

enum {
    /* A shorter part of a secret is more likely a word like "git" than the secret. */
    MIN_PART_BYTES = 8
};

static void add_spelling(struct buf *needles, const char *host, const struct buf *text)
{
    buf_each(needles, const struct needle, other)
        if (strcmp(other->host, host) == 0 && span_equal(buf_span(&other->text), buf_span(text)))
            return;
    struct needle needle = { 0 };
    snprintf(needle.host, sizeof(needle.host), "%s", host);
    buf_add_span(&needle.text, buf_span(text));
    needles->failed |= text->failed || needle.text.failed;
    buf_add(needles, &needle, sizeof(needle));
    if (needles->failed)
        buf_free(&needle.text);
}

static void add_spellings(struct buf *needles, const char *host, struct span secret)
{
    enum {
        PLAIN,
        IN_URL,
        IN_JSON,
        IN_JSON_WITH_SLASHES,
        COUNT
    };
    struct buf spellings[COUNT] = { 0 }, *json = &spellings[IN_JSON];
    if (!secret.len)
        return;
    buf_add_span(&spellings[PLAIN], secret);
    percent_encode(&spellings[IN_URL], secret);
    json_add_string(json, secret);
    if (!json->failed) {
        buf_drop_front(json, 1);
        buf_truncate(json, json->len - 1);
    }
    for (size_t i = 0; i < json->len; i++)
        buf_printf(&spellings[IN_JSON_WITH_SLASHES], json->data[i] == '/' ? "\\%c" : "%c",
                   json->data[i]);
    for (size_t i = 0; i < COUNT; i++) {
        add_spelling(needles, host, &spellings[i]);
        buf_free(&spellings[i]);
    }
}

static void add_user_and_password(struct buf *needles, const char *host, struct span encoded)
{
    auto_buf struct buf pair = { 0 };
    if (!base64_decode(&pair, encoded, BASE64_PADDED) || !http_is_value(buf_span(&pair)))
        return;
    struct span password = buf_span(&pair), user;
    add_spellings(needles, host, password);
    span_cut(&password, ':', &user);
    if (user.len >= MIN_PART_BYTES)
        add_spellings(needles, host, user);
    if (password.len >= MIN_PART_BYTES)
        add_spellings(needles, host, password);
}

/* A server that says "no such token: …" leaves the scheme out. */
void needles_add(struct buf *needles, const char *host, const char *prefix, struct span value)
{
    struct span token = value, scheme;
    bool has_scheme = span_cut(&token, ' ', &scheme);
    token = text_trim(token);
    bool is_known = has_scheme && http_name_among(scheme, "basic bearer token");
    if (!is_known)
        add_spellings(needles, host, value);
    if (is_known || token.len >= MIN_PART_BYTES)
        add_spellings(needles, host, token);
    if (span_is_caseless(has_scheme ? scheme : text_trim(span_of(prefix)), "basic"))
        add_user_and_password(needles, host, has_scheme ? token : value);
}

void needles_free(struct buf *needles)
{
    buf_each(needles, struct needle, needle)
        buf_free(&needle->text);
    buf_free(needles);
}

size_t mask_longest(const struct mask *mask)
{
    size_t longest = 0;
    buf_each(mask->needles, const struct needle, needle)
        if (host_matches(needle->host, mask->host))
            longest = MAX(longest, needle->text.len);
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
    return (isascii(c) && isalnum(c)) || (c && strchr("-._~+/=%\\:", c));
}

static bool has_only_usual_needles(const struct mask *mask)
{
    buf_each(mask->needles, const struct needle, needle)
        for (size_t i = 0; host_matches(needle->host, mask->host) && i < needle->text.len; i++)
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

/* Those that start before `limit`. One that starts later is found again when its turn comes. */
static void find_matches(const struct buf *text, size_t limit, struct span needle, struct buf *out)
{
    struct range last = { 0 };
    for (size_t at = 0; at < limit; at++) {
        const char *found = memmem(text->data + at, text->len - at, needle.data, needle.len);
        if (!found || (at = (size_t)(found - text->data)) >= limit)
            break;
        if (at > last.end) {
            buf_add(out, &last, sizeof(last));
            last.start = at;
        }
        last.end = at + needle.len;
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
    buf_each(mask->needles, const struct needle, needle)
        if (host_matches(needle->host, mask->host))
            find_matches(&mask->text, count, buf_span(&needle->text), &ranges);
    mask->text.failed |= ranges.failed || mask->needles->failed;
    if (mask->text.failed || !count)
        return span_of("");
    mask->covered_bytes = 0;
    buf_each(&ranges, const struct range, range) {
        memset(mask->text.data + range->start, '*', MIN(range->end, count) - range->start);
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
