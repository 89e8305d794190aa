#include "tools/link/secrets.h"

#include "base/json.h"
#include "base/text.h"
#include "base/value_check.h"
#include "tools/credentials.h"
#include "tools/markers.h"

#include <ctype.h>
#include <pthread.h>

enum {
    MAX_DEPTH = 900,
    /* A command can mint a new one for each call. */
    MAX_KEPT_BYTES = 1024 * 1024
};

struct secret {
    char *value;
    struct marker marker;
    bool was_reported;
};

struct secret_match {
    size_t start, end;
    struct secret *secret;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf secrets;
static size_t kept_bytes;

static void forget_oldest(void)
{
    struct secret *oldest = buf_items(&secrets, struct secret);
    kept_bytes -= sizeof(*oldest) + strlen(oldest->value);
    free(oldest->value);
    buf_drop_front(&secrets, sizeof(*oldest));
}

static void keep(struct span name, struct span value)
{
    buf_each(&secrets, const struct secret, each)
        if (span_is(value, each->value))
            return;
    while (kept_bytes > MAX_KEPT_BYTES)
        forget_oldest();
    struct secret secret = { .value = span_copy(value), .marker = marker_for(name) };
    secrets.failed |= !secret.value;
    buf_add(&secrets, &secret, sizeof(secret));
    if (secrets.failed)
        free(secret.value);
    else
        kept_bytes += sizeof(secret) + value.len;
}

static void keep_raw_and_escaped(struct span name, struct span value)
{
    auto_buf struct buf json = { 0 };
    if (value.len < MIN_SECRET_BYTES)
        return;
    json_add_string(&json, value);
    secrets.failed |= json.failed;
    keep(name, value);
    if (!json.failed)
        keep(name, (struct span){ json.data + 1, json.len - 2 });
}

void secrets_add(struct span name, struct span value)
{
    value = text_trim(value);
    const char *space = memrchr(value.data, ' ', value.len);
    pthread_mutex_lock(&lock);
    if (space && !memchr(value.data, '\n', value.len))
        keep_raw_and_escaped(name, span_skip(value, (size_t)(space + 1 - value.data)));
    keep_raw_and_escaped(name, value);
    pthread_mutex_unlock(&lock);
}

static const char *find(struct span text, const char *wanted)
{
    return memmem(text.data, text.len, wanted, strlen(wanted));
}

/* The length of its start that no writer of JSON escapes. */
static size_t count_plain_bytes(const char *value)
{
    size_t count = 0;
    while (isalnum((uint8_t)value[count]) || value[count] == '-' || value[count] == '_')
        count++;
    return count;
}

/* Pointers to those that may be in the text, so that the rest are not looked for in each string. */
static struct buf find_present(struct span text)
{
    struct buf present = { .failed = secrets.failed };
    buf_each(&secrets, struct secret, secret)
        if (memmem(text.data, text.len, secret->value, count_plain_bytes(secret->value)))
            buf_add(&present, &secret, sizeof(struct secret *));
    return present;
}

static int order_matches(const void *left, const void *right)
{
    const struct secret_match *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

/* All are found before any is replaced, since one secret can overlap another. */
static struct buf find_matches(struct span text, const struct buf *present)
{
    struct buf matches = { 0 };
    buf_each(present, struct secret *, each) {
        struct secret_match match = { .secret = *each };
        for (const char *at; (at = find(span_skip(text, match.end), match.secret->value));) {
            match.start = (size_t)(at - text.data);
            match.end = match.start + strlen(match.secret->value);
            buf_add(&matches, &match, sizeof(match));
        }
    }
    if (matches.len)
        qsort(matches.data, buf_count(&matches, struct secret_match), sizeof(struct secret_match),
              order_matches);
    return matches;
}

static void report(const struct secret *masked, struct buf *notice)
{
    if (!notice || masked->was_reported)
        return;
    buf_printf(notice, "%sAn answer had the value of a credential, and now has %s in its place.",
               notice->len ? " " : "", masked->marker.text);
    buf_each(&secrets, struct secret, each)
        each->was_reported |= strcmp(each->marker.text, masked->marker.text) == 0;
}

/* Returns false, having added nothing, if the text has no secret. */
static bool add_masked(struct buf *out, struct span text, const struct buf *present,
                       struct buf *notice)
{
    auto_buf struct buf matches = find_matches(text, present);
    out->failed |= matches.failed;
    if (!matches.len)
        return false;
    size_t done = 0;
    buf_each(&matches, const struct secret_match, match) {
        if (match->start >= done) {
            buf_add(out, text.data + done, match->start - done);
            buf_add_str(out, match->secret->marker.text);
            report(match->secret, notice);
        }
        done = MAX(done, match->end);
    }
    buf_add_span(out, span_skip(text, done));
    return true;
}

/* Strings are masked once they are decoded, and a number that has a secret becomes a string. */
static void add_masked_token(struct buf *out, struct reader *in, const struct buf *present,
                             struct buf *notice)
{
    auto_buf struct buf scratch = { 0 };
    auto_buf struct buf masked = { 0 };
    struct span start = in->rest, text = span_of("");
    if (*start.data == '"')
        out->failed |= !json_read_string(in, &scratch, &text);
    else if (*start.data == '-' || isdigit((uint8_t)*start.data))
        out->failed |= !json_read_number(in, &text);
    else
        in->rest = span_skip(start, 1);
    if (add_masked(&masked, text, present, notice))
        json_add_string(out, buf_span(&masked));
    else
        buf_add(out, start.data, start.len - in->rest.len);
    out->failed |= masked.failed;
}

/* A secret can itself be JSON, such as a service account's key, and a result can be that value. */
static const struct secret *find_json_secret(struct span rest, const struct buf *present)
{
    if (!strchr("{[\"", rest.data[0]))
        return NULL;
    buf_each(present, struct secret *, each) {
        const char *value = (*each)->value;
        if (span_starts(rest, value) &&
            value_check_plain(span_of(value), MAX_DEPTH, &(struct error){ 0 }) == 0)
            return *each;
    }
    return NULL;
}

/* It fails for any other secret that spans tokens, since no valid JSON could be left of those. */
static void add_masked_json(struct buf *out, struct span json, const struct buf *present,
                            struct buf *notice)
{
    auto_buf struct buf matches = find_matches(json, present);
    const struct secret_match *raw = buf_items(&matches, struct secret_match);
    size_t next = 0;
    out->failed |= matches.failed;
    for (struct reader in = { json }; json_peek(&in) && !out->failed;) {
        const struct secret *whole = find_json_secret(in.rest, present);
        if (whole) {
            json_add_string(out, span_of(whole->marker.text));
            report(whole, notice);
            in.rest = span_skip(in.rest, strlen(whole->value));
        } else {
            add_masked_token(out, &in, present, notice);
        }
        size_t done = json.len - in.rest.len;
        for (; next < buf_count(&matches, struct secret_match) && raw[next].start < done; next++)
            out->failed |= raw[next].end > done;
    }
}

void secrets_mask_in(struct buf *text, bool is_json, struct buf *notice)
{
    struct buf masked = { 0 };
    pthread_mutex_lock(&lock);
    auto_buf struct buf present = find_present(buf_span(text));
    if (present.len && is_json)
        add_masked_json(&masked, buf_span(text), &present, notice);
    else if (present.len)
        add_masked(&masked, buf_span(text), &present, notice);
    pthread_mutex_unlock(&lock);
    masked.failed |= present.failed || text->failed;
    if (!masked.len && !masked.failed)
        return;
    buf_free(text);
    *text = masked;
}
