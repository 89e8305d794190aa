/*
 * A value is shown to an approver and given to a tool as the same text, so whatever two readers
 * could take differently is refused here: loose syntax, bad UTF-8, a key that comes twice in any
 * spelling, and a tag that is malformed or points nowhere.
 */
#include "script/value_check.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/value_tags.h"

#include <errno.h>

#define NOT_BYTES UINT64_MAX

enum {
    PAIRWISE_MAX_KEYS = 12
};

/* Where a value stands decides what it may be. */
enum place {
    ANYWHERE,
    IN_ARRAY,
    IN_SHARED
};

/* What its container needs to know of a value. */
struct shape {
    uint64_t bytes; /* An ArrayBuffer's length, or NOT_BYTES. */
    uint64_t slots; /* How many elements of an array it fills. */
};

struct key {
    size_t offset, len;
};

struct checker {
    struct reader in;
    uint32_t levels_left;
    struct buf scratch;
    struct buf keys, key_text; /* Of every object that is still open. */
    struct buf shared;         /* By id, the `bytes` of its shape. */
    const char *problem;
};

static bool check(struct checker *c, enum place place, struct shape *shape);

static bool refuse(struct checker *c, const char *problem)
{
    if (!c->problem)
        c->problem = problem;
    return false;
}

static bool expect(struct checker *c, char token, const char *problem)
{
    return json_accept(&c->in, token) || refuse(c, problem);
}

static bool check_any(struct checker *c)
{
    return check(c, ANYWHERE, &(struct shape){ 0 });
}

static bool check_string(struct checker *c, struct span *text)
{
    const char *problem = json_peek(&c->in) == '"'
                              ? "a string is open, or has a bad escape, control character or byte"
                              : "expected a string in double quotes";
    return json_read_string(&c->in, &c->scratch, text) || refuse(c, problem);
}

static void keep_key(struct checker *c, struct span text)
{
    buf_add(&c->keys, &(struct key){ c->key_text.len, text.len }, sizeof(struct key));
    buf_add_span(&c->key_text, text);
}

static int compare_keys(const void *left, const void *right, void *text)
{
    const struct key *a = left, *b = right;
    if (a->len != b->len)
        return a->len < b->len ? -1 : 1;
    return memcmp((char *)text + a->offset, (char *)text + b->offset, a->len);
}

/* Checks the keys kept from `first` on, and forgets them. */
static bool keys_distinct(struct checker *c, size_t first)
{
    size_t count = buf_count(&c->keys, struct key) - first;
    if (c->keys.failed || c->key_text.failed || count == 0)
        return count == 0;
    struct key *keys = buf_items(&c->keys, struct key) + first;
    size_t text_start = keys[0].offset;

    bool sorted = count > PAIRWISE_MAX_KEYS;
    if (sorted)
        qsort_r(keys, count, sizeof(*keys), compare_keys, c->key_text.data);
    for (size_t i = 1; i < count; i++)
        for (size_t j = sorted ? i - 1 : 0; j < i; j++)
            if (compare_keys(&keys[i], &keys[j], c->key_text.data) == 0)
                return refuse(c, "duplicate key");

    buf_truncate(&c->keys, first * sizeof(*keys));
    buf_truncate(&c->key_text, text_start);
    return true;
}

/* The rest of an object whose first key has been read. */
static bool check_members(struct checker *c, struct span key, bool of_error)
{
    size_t first = buf_count(&c->keys, struct key);
    for (;;) {
        if (span_is(key, VALUE_TAG_KEY))
            return refuse(c, "\"" VALUE_TAG_KEY "\" is a tag's only key; in data, add a \"$\"");
        if (of_error && !span_is(key, "cause") && !span_is(key, "errors"))
            return refuse(c, "an error holds only \"cause\" and \"errors\"");
        keep_key(c, key);
        if (!expect(c, ':', "expected ':'") || !check_any(c))
            return false;
        if (!json_accept(&c->in, ','))
            return expect(c, '}', "expected ',' or '}'") && keys_distinct(c, first);
        if (!check_string(c, &key))
            return false;
    }
}

static bool check_elements(struct checker *c)
{
    if (json_accept(&c->in, ']'))
        return true;
    uint64_t length = 0;
    do {
        struct shape shape;
        if (!check(c, IN_ARRAY, &shape))
            return false;
        if ((length += shape.slots) > UINT32_MAX)
            return refuse(c, "an array is too long");
    } while (json_accept(&c->in, ','));
    return expect(c, ']', "expected ',' or ']'");
}

static bool string_argument(struct checker *c, struct span *text)
{
    return json_accept(&c->in, ',') && check_string(c, text);
}

static bool take_digits(struct span *text, size_t count, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < count; i++) {
        if (i >= text->len || text->data[i] < '0' || text->data[i] > '9')
            return false;
        *number = *number * 10 + (uint64_t)(text->data[i] - '0');
    }
    *text = span_skip(*text, count);
    return true;
}

static bool count_argument(struct checker *c, uint64_t *count)
{
    struct span text;
    return json_accept(&c->in, ',') && json_read_number(&c->in, &text) && text.len <= 10 &&
           take_digits(&text, text.len, count) && *count <= UINT32_MAX;
}

static bool is_integer(struct span text)
{
    if (span_is(text, "0"))
        return true;
    text = span_skip(text, span_starts(text, "-"));
    return text.len && text.data[0] != '0' && take_digits(&text, text.len, &(uint64_t){ 0 });
}

static bool is_within_date_range(const char extended[27])
{
    if (extended[0] == '+')
        return memcmp(extended, "+275760-09-13T00:00:00.000Z", 27) <= 0;
    int year = memcmp(extended, "-271821", 7);
    return year < 0 || (year == 0 && memcmp(extended + 7, "-04-20", 6) >= 0);
}

/* Exactly as Date.prototype.toISOString() writes it. */
static bool is_date(struct span text)
{
    static const struct {
        char before;
        uint8_t digits;
        uint16_t min, max;
    } parts[] = { { '-', 2, 1, 12 }, { '-', 2, 1, 31 }, { 'T', 2, 0, 23 },
                  { ':', 2, 0, 59 }, { ':', 2, 0, 59 }, { '.', 3, 0, 999 } };
    static const uint8_t month_days[] = { 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };

    bool negative = span_starts(text, "-"), extended = negative || span_starts(text, "+");
    if (extended && (text.len != 27 || !is_within_date_range(text.data)))
        return false;
    text = span_skip(text, extended);
    uint64_t year, values[ARRAY_LEN(parts)];
    if (!take_digits(&text, extended ? 6 : 4, &year) || (extended && year < (negative ? 1 : 10000)))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (!text.len || text.data[0] != parts[i].before)
            return false;
        text = span_skip(text, 1);
        if (!take_digits(&text, parts[i].digits, &values[i]) || values[i] < parts[i].min ||
            values[i] > parts[i].max)
            return false;
    }
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return span_is(text, "Z") && values[1] <= month_days[values[0] - 1] &&
           (leap || values[0] != 2 || values[1] != 29);
}

/* A key of a map or a member of a set. Strings compare by meaning, other scalars by spelling. */
static bool check_entry_key(struct checker *c)
{
    char first = json_peek(&c->in);
    struct span text = c->in.rest;
    if (first == '"' ? !check_string(c, &text) : !check_any(c))
        return false;
    if (first == '{' || first == '[')
        return true;
    if (first != '"')
        text.len -= c->in.rest.len;
    keep_key(c, text);
    if (first == '"' || c->keys.failed)
        return true;
    /* A byte that no string holds keeps 1 apart from "1". */
    buf_add_u8(&c->key_text, 0xff);
    buf_items(&c->keys, struct key)[buf_count(&c->keys, struct key) - 1].len++;
    return true;
}

static bool check_collection(struct checker *c, bool is_map)
{
    size_t first = buf_count(&c->keys, struct key);
    while (json_accept(&c->in, ',')) {
        if (is_map ? !json_accept(&c->in, '[') || !check_entry_key(c) ||
                         !json_accept(&c->in, ',') || !check_any(c) || !json_accept(&c->in, ']')
                   : !check_entry_key(c))
            return false;
    }
    return keys_distinct(c, first);
}

static bool check_bytes(struct checker *c, struct shape *shape)
{
    struct span text;
    auto_buf struct buf bytes = { 0 };
    bool valid = string_argument(c, &text) && base64_decode(&bytes, text, BASE64_PADDED);
    c->scratch.failed |= bytes.failed;
    shape->bytes = bytes.len;
    return valid;
}

static bool check_view(struct checker *c)
{
    struct span name;
    if (!string_argument(c, &name))
        return false;
    size_t type = view_type_find(name);
    struct shape buffer;
    uint64_t offset, len;
    return type < VIEW_TYPE_COUNT && json_accept(&c->in, ',') && check(c, ANYWHERE, &buffer) &&
           buffer.bytes != NOT_BYTES && count_argument(c, &offset) && count_argument(c, &len) &&
           offset + len <= buffer.bytes && (offset | len) % view_types[type].element_bytes == 0;
}

static bool check_error(struct checker *c)
{
    struct span name, message, key;
    if (!string_argument(c, &name) || !string_argument(c, &message))
        return false;
    if (!json_accept(&c->in, ','))
        return true;
    return json_accept(&c->in, '{') &&
           (json_accept(&c->in, '}') || (check_string(c, &key) && check_members(c, key, true)));
}

static bool check_shared(struct checker *c, struct shape *shape)
{
    uint64_t id;
    if (!count_argument(c, &id) || id != buf_count(&c->shared, uint64_t))
        return refuse(c, "shared ids must count up from 0");
    buf_add(&c->shared, &shape->bytes, sizeof(uint64_t));
    if (c->shared.failed || !json_accept(&c->in, ',') || !check(c, IN_SHARED, shape))
        return false;
    buf_items(&c->shared, uint64_t)[id] = shape->bytes;
    return true;
}

static bool check_tag_arguments(struct checker *c, enum value_tag tag, enum place place,
                                struct shape *shape)
{
    struct span text;
    uint64_t id;
    switch (tag) {
    case TAG_UNDEFINED:
        return true;
    case TAG_NUMBER:
        return string_argument(c, &text) &&
               (span_is(text, "NaN") || span_is(text, "Infinity") || span_is(text, "-Infinity"));
    case TAG_BIGINT:
        return string_argument(c, &text) && is_integer(text);
    case TAG_HOLES:
        return place == IN_ARRAY && count_argument(c, &shape->slots) && shape->slots;
    case TAG_REF:
        if (!count_argument(c, &id) || id >= buf_count(&c->shared, uint64_t))
            return refuse(c, "a ref must follow its shared value");
        shape->bytes = buf_items(&c->shared, uint64_t)[id];
        return true;
    case TAG_SHARED:
        return check_shared(c, shape);
    case TAG_DATE:
        return json_accept(&c->in, ',') &&
               (json_accept_word(&c->in, "null") || (check_string(c, &text) && is_date(text)));
    case TAG_REGEXP:
        return string_argument(c, &(struct span){ 0 }) && string_argument(c, &text) &&
               regexp_flags_valid(text);
    case TAG_MAP:
    case TAG_SET:
        return check_collection(c, tag == TAG_MAP);
    case TAG_BYTES:
        return check_bytes(c, shape);
    case TAG_VIEW:
        return check_view(c);
    case TAG_ERROR:
        return check_error(c);
    default:
        return refuse(c, "unknown tag");
    }
}

static bool enter(struct checker *c)
{
    if (c->levels_left == 0)
        return refuse(c, "nesting deeper than maxValueDepth");
    c->levels_left--;
    return true;
}

static bool leave(struct checker *c)
{
    c->levels_left++;
    return true;
}

static bool check_tag(struct checker *c, enum place place, struct shape *shape)
{
    struct span name;
    if (!json_accept(&c->in, ':') || !json_accept(&c->in, '[') || !check_string(c, &name))
        return false;
    enum value_tag tag = value_tag_find(name);
    bool is_object = tag > TAG_SHARED;
    if (is_object ? !enter(c) : place == IN_SHARED)
        return false;
    return check_tag_arguments(c, tag, place, shape) && json_accept(&c->in, ']') &&
           json_accept(&c->in, '}') && (!is_object || leave(c));
}

static bool check(struct checker *c, enum place place, struct shape *shape)
{
    *shape = (struct shape){ NOT_BYTES, 1 };
    struct span text;
    if (json_accept(&c->in, '['))
        return enter(c) && check_elements(c) && leave(c);
    if (json_accept(&c->in, '{')) {
        if (json_accept(&c->in, '}'))
            return enter(c) && leave(c);
        if (!check_string(c, &text))
            return false;
        if (span_is(text, VALUE_TAG_KEY))
            return check_tag(c, place, shape) ||
                   refuse(c, "malformed \"" VALUE_TAG_KEY "\" tag; in data, add a \"$\"");
        return enter(c) && check_members(c, text, false) && leave(c);
    }
    if (place == IN_SHARED)
        return refuse(c, "only an object can be shared");
    if (json_peek(&c->in) == '"')
        return check_string(c, &text);
    return json_read_number(&c->in, &text) || json_accept_word(&c->in, "true") ||
           json_accept_word(&c->in, "false") || json_accept_word(&c->in, "null") ||
           refuse(c, "expected a JSON value");
}

int value_check(struct span json, uint32_t max_depth, struct error *err)
{
    struct checker c = { .in = { json }, .levels_left = max_depth };
    bool valid = check_any(&c);
    json_peek(&c.in);
    valid = valid && (reader_done(&c.in) || refuse(&c, "more text after the value"));

    bool exhausted = c.scratch.failed || c.keys.failed || c.key_text.failed || c.shared.failed;
    buf_free(&c.scratch);
    buf_free(&c.keys);
    buf_free(&c.key_text);
    buf_free(&c.shared);
    if (exhausted)
        return fail(err, -ENOMEM, "out of memory");
    if (valid)
        return 0;

    size_t offset = json.len - c.in.rest.len;
    const char *line = offset ? memrchr(json.data, '\n', offset) : NULL;
    return fail(err, -EBADMSG, "%s at line %zu, column %zu", c.problem, text_line_at(json, offset),
                line ? (size_t)(json.data + offset - line) : offset + 1);
}
