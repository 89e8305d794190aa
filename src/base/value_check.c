/*
 * A value is shown to an approver and given to a tool as the same text, so whatever two readers
 * could take differently is refused here: loose syntax, bad UTF-8, a key that comes twice in any
 * spelling, and a tag that is malformed or points nowhere.
 *
 * It does not recurse, because the script chooses the depth and the host chooses the thread.
 */
#include "base/value_check.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/text.h"
#include "base/value_tags.h"
#include "base/value_text.h"

#include <errno.h>
#include <locale.h>

#define NOT_BYTES UINT64_MAX

enum {
    PAIRWISE_MAX_KEYS = 12
};

/* What the next value is a part of. From IN_ERROR on, that is a tag. */
enum place {
    AT_TOP,
    IN_ARRAY,
    IN_OBJECT,
    IN_ERROR,
    IN_SET,
    IN_MAP_KEY,
    IN_MAP_VALUE,
    IN_DICT,
    IN_VIEW,
    IN_SHARED
};

/* A container that is still open. */
struct value_frame {
    enum place place;
    size_t first_key;
    uint64_t number; /* An array's length so far, a view's element size, or a shared id. */
};

enum step {
    INVALID,
    WANT_VALUE,  /* The innermost container goes on with a value. */
    VALUE_ENDED, /* A value is complete, and its container has yet to hear of it. */
};

/* What makes a value the same as another in a Map or a Set. These bytes occur in no string. */
enum identity {
    OF_NUMBER = 0xf8,
    OF_WORD,
    OF_BIGINT,
    OF_SHARED
};

struct object_key {
    size_t offset, len;
    size_t bytes_after; /* In the input. */
};

struct value_checker {
    struct reader in;
    uint32_t levels_left;
    bool has_tags;
    struct buf scratch, frames;
    struct buf keys, key_text; /* Of every container that is still open. */
    struct buf shared;         /* By id, each shared value's `bytes`. */
    const char *problem;

    /* Of the value that has just ended. */
    uint64_t bytes; /* An ArrayBuffer's length, or NOT_BYTES. */
    uint64_t slots; /* How many elements of an array it fills. */
};

static bool refuse(struct value_checker *c, const char *problem)
{
    if (!c->problem)
        c->problem = problem;
    return false;
}

static bool expect(struct value_checker *c, char token, const char *problem)
{
    return json_accept(&c->in, token) || refuse(c, problem);
}

static struct value_frame *innermost(const struct value_checker *c)
{
    return buf_items(&c->frames, struct value_frame) + buf_count(&c->frames, struct value_frame) -
           1;
}

static bool has_level(struct value_checker *c)
{
    return c->levels_left || refuse(c, "nesting deeper than maxValueDepth");
}

static bool enter(struct value_checker *c, enum place place, uint64_t number)
{
    bool is_level = place != AT_TOP && place != IN_SHARED;
    if (is_level && !has_level(c))
        return false;
    c->levels_left -= is_level;
    buf_add(&c->frames,
            &(struct value_frame){ place, buf_count(&c->keys, struct object_key), number },
            sizeof(struct value_frame));
    return !c->frames.failed;
}

static bool check_string(struct value_checker *c, struct span *text)
{
    const char *problem = json_peek(&c->in) == '"'
                              ? "a string is open, or has a bad escape, control character or byte"
                              : "expected a string in double quotes";
    return json_read_string(&c->in, &c->scratch, text) || refuse(c, problem);
}

static void keep_key(struct value_checker *c, struct span text)
{
    buf_add(&c->keys, &(struct object_key){ c->key_text.len, text.len, c->in.rest.len },
            sizeof(struct object_key));
    buf_add_span(&c->key_text, text);
}

static int compare_keys(const void *left, const void *right, void *text)
{
    const struct object_key *a = left, *b = right;
    if (a->len != b->len)
        return a->len < b->len ? -1 : 1;
    return memcmp((char *)text + a->offset, (char *)text + b->offset, a->len);
}

/* Plain JSON may be a file that a person wrote, so its refusal points at the later key. */
static bool refuse_duplicate(struct value_checker *c, const struct object_key *a,
                             const struct object_key *b)
{
    size_t bytes_after = MIN(a->bytes_after, b->bytes_after);
    if (!c->has_tags)
        c->in.rest = (struct span){ c->in.rest.data + c->in.rest.len - bytes_after, bytes_after };
    return refuse(c, "duplicate key");
}

/* Checks the keys kept from `first` on, and forgets them. */
static bool keys_distinct(struct value_checker *c, size_t first)
{
    size_t count = buf_count(&c->keys, struct object_key) - first;
    if (c->keys.failed || c->key_text.failed || count == 0)
        return count == 0;
    struct object_key *keys = buf_items(&c->keys, struct object_key) + first;
    size_t text_start = keys[0].offset;

    bool sorted = count > PAIRWISE_MAX_KEYS;
    if (sorted)
        qsort_r(keys, count, sizeof(*keys), compare_keys, c->key_text.data);
    for (size_t i = 1; i < count; i++)
        for (size_t j = sorted ? i - 1 : 0; j < i; j++)
            if (compare_keys(&keys[i], &keys[j], c->key_text.data) == 0)
                return refuse_duplicate(c, &keys[i], &keys[j]);

    buf_truncate(&c->keys, first * sizeof(*keys));
    buf_truncate(&c->key_text, text_start);
    return true;
}

static bool is_entry_key(const struct value_checker *c)
{
    return innermost(c)->place == IN_SET || innermost(c)->place == IN_MAP_KEY;
}

static bool identify(struct value_checker *c, enum identity kind, const void *bytes, size_t len)
{
    if (is_entry_key(c)) {
        buf_add(&c->keys, &(struct object_key){ c->key_text.len, len + 1 },
                sizeof(struct object_key));
        buf_add_u8(&c->key_text, (uint8_t)kind);
        buf_add(&c->key_text, bytes, len);
    }
    return true;
}

/* Digits could be spelt in many ways, so the number itself counts. */
static bool identify_number(struct value_checker *c, struct span text)
{
    if (!is_entry_key(c))
        return true;
    if (value_is_large_integer(text))
        return identify(c, OF_BIGINT, text.data, text.len);
    buf_truncate(&c->scratch, 0);
    buf_add_span(&c->scratch, text);
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return false;
    double number = strtod_l(buf_span(&c->scratch).data, NULL, plain) + 0.0; /* -0 is 0. */
    freelocale(plain);
    return identify(c, OF_NUMBER, &number, sizeof(number));
}

static bool close_tag(struct value_checker *c)
{
    return json_accept(&c->in, ']') && json_accept(&c->in, '}');
}

/* The innermost container's last token has been read, unless it is a tag's. */
static enum step leave(struct value_checker *c)
{
    struct value_frame frame = *innermost(c);
    if (!keys_distinct(c, frame.first_key) || (frame.place >= IN_ERROR && !close_tag(c)))
        return INVALID;
    buf_truncate(&c->frames, c->frames.len - sizeof(frame));
    c->slots = 1;
    if (frame.place != IN_SHARED) {
        c->levels_left++;
        c->bytes = NOT_BYTES;
    }
    return VALUE_ENDED;
}

static enum step begin_member(struct value_checker *c, struct span key)
{
    if (c->has_tags && span_is(key, VALUE_TAG_KEY))
        refuse(c, "\"" VALUE_TAG_KEY "\" is a tag's only key; in data, add a \"$\"");
    else if (innermost(c)->place == IN_ERROR && !span_is(key, "cause") && !span_is(key, "errors"))
        refuse(c, "an error holds only \"cause\" and \"errors\"");
    keep_key(c, key);
    return !c->problem && expect(c, ':', "expected ':'") ? WANT_VALUE : INVALID;
}

static enum step next_member(struct value_checker *c)
{
    struct span key;
    return check_string(c, &key) ? begin_member(c, key) : INVALID;
}

static enum step next_entry(struct value_checker *c)
{
    if (!json_accept(&c->in, ','))
        return leave(c);
    return innermost(c)->place == IN_SET || json_accept(&c->in, '[') ? WANT_VALUE : INVALID;
}

/* A key becomes the name of a property, so 7 and "7" are the same. */
static enum step next_dict_entry(struct value_checker *c)
{
    if (!json_accept(&c->in, ','))
        return leave(c);
    if (!json_accept(&c->in, '['))
        return INVALID;

    struct span key;
    bool is_valid =
        json_peek(&c->in) == '"' ? check_string(c, &key) : value_read_literal_key(&c->in, &key);
    if (!is_valid || !json_accept(&c->in, ','))
        return INVALID;
    keep_key(c, key);
    return WANT_VALUE;
}

static bool string_argument(struct value_checker *c, struct span *text)
{
    return json_accept(&c->in, ',') && check_string(c, text);
}

static bool count_argument(struct value_checker *c, uint64_t *count)
{
    struct span text;
    return json_accept(&c->in, ',') && json_read_number(&c->in, &text) &&
           text_to_count(text, count);
}

static bool check_bytes(struct value_checker *c)
{
    struct span text;
    auto_buf struct buf bytes = { 0 };
    bool valid = string_argument(c, &text) && base64_decode(&bytes, text, BASE64_PADDED);
    c->scratch.failed |= bytes.failed;
    c->bytes = bytes.len;
    return valid;
}

/* The arguments of a tag that holds no other value. */
static bool check_leaf(struct value_checker *c, enum value_tag tag)
{
    struct span text = { 0 };
    uint64_t id;
    switch (tag) {
    case TAG_UNDEFINED:
        return identify(c, OF_WORD, "", 0);
    case TAG_NUMBER:
        return string_argument(c, &text) &&
               (span_is(text, "NaN") || span_is(text, "Infinity") || span_is(text, "-Infinity")) &&
               identify(c, OF_WORD, text.data, text.len);
    case TAG_BIGINT:
        return string_argument(c, &text) && value_is_integer(text) &&
               identify(c, OF_BIGINT, text.data, text.len);
    case TAG_HOLES:
        return innermost(c)->place == IN_ARRAY && count_argument(c, &c->slots) && c->slots;
    case TAG_REF:
        if (!count_argument(c, &id) || id >= buf_count(&c->shared, uint64_t))
            return refuse(c, "a ref must follow its shared value");
        c->bytes = buf_items(&c->shared, uint64_t)[id];
        return identify(c, OF_SHARED, &id, sizeof(id));
    case TAG_DATE:
        return has_level(c) && json_accept(&c->in, ',') &&
               (json_accept_word(&c->in, "null") || (check_string(c, &text) && text_is_date(text)));
    case TAG_REGEXP:
        return has_level(c) && string_argument(c, &(struct span){ 0 }) &&
               string_argument(c, &text) && regexp_flags_valid(text);
    case TAG_BYTES:
        return has_level(c) && check_bytes(c);
    default:
        return refuse(c, "unknown tag");
    }
}

static bool begin_shared(struct value_checker *c)
{
    uint64_t id;
    if (!count_argument(c, &id) || id != buf_count(&c->shared, uint64_t))
        return refuse(c, "shared ids must count up from 0");
    buf_add(&c->shared, &c->bytes, sizeof(uint64_t));
    return !c->shared.failed && identify(c, OF_SHARED, &id, sizeof(id)) &&
           json_accept(&c->in, ',') && enter(c, IN_SHARED, id);
}

static bool begin_view(struct value_checker *c)
{
    struct span name;
    size_t type = string_argument(c, &name) ? view_type_find(name) : VIEW_TYPE_COUNT;
    return type < VIEW_TYPE_COUNT && json_accept(&c->in, ',') &&
           enter(c, IN_VIEW, view_types[type].element_bytes);
}

static bool end_view(struct value_checker *c, uint64_t element_bytes)
{
    uint64_t offset, len;
    return c->bytes != NOT_BYTES && count_argument(c, &offset) && count_argument(c, &len) &&
           offset + len <= c->bytes && (offset | len) % element_bytes == 0;
}

static enum step begin_error(struct value_checker *c)
{
    struct span name, message;
    if (!string_argument(c, &name) || !string_argument(c, &message) || !enter(c, IN_ERROR, 0))
        return INVALID;
    if (!json_accept(&c->in, ','))
        return leave(c);
    if (!json_accept(&c->in, '{'))
        return INVALID;
    return json_accept(&c->in, '}') ? leave(c) : next_member(c);
}

static enum step begin_tag(struct value_checker *c)
{
    struct span name;
    if (!json_accept(&c->in, ':') || !json_accept(&c->in, '[') || !check_string(c, &name))
        return INVALID;
    enum value_tag tag = value_tag_find(name);
    if (tag <= TAG_SHARED && innermost(c)->place == IN_SHARED)
        return INVALID;
    switch (tag) {
    case TAG_SHARED:
        return begin_shared(c) ? WANT_VALUE : INVALID;
    case TAG_VIEW:
        return begin_view(c) ? WANT_VALUE : INVALID;
    case TAG_MAP:
    case TAG_SET:
        return enter(c, tag == TAG_MAP ? IN_MAP_KEY : IN_SET, 0) ? next_entry(c) : INVALID;
    case TAG_DICT:
        return enter(c, IN_DICT, 0) ? next_dict_entry(c) : INVALID;
    case TAG_ERROR:
        return begin_error(c);
    default:
        return check_leaf(c, tag) && close_tag(c) ? VALUE_ENDED : INVALID;
    }
}

static bool check_scalar(struct value_checker *c)
{
    struct span text;
    char first = json_peek(&c->in);
    if (innermost(c)->place == IN_SHARED)
        return refuse(c, "only an object can be shared");
    if (first == '"') {
        if (!check_string(c, &text))
            return false;
        if (is_entry_key(c))
            keep_key(c, text);
        return true;
    }
    if (json_read_number(&c->in, &text))
        return identify_number(c, text);
    if (json_accept_word(&c->in, "true") || json_accept_word(&c->in, "false") ||
        json_accept_word(&c->in, "null"))
        return identify(c, OF_WORD, &first, 1);
    return refuse(c, "expected a JSON value");
}

static enum step begin_value(struct value_checker *c)
{
    c->bytes = NOT_BYTES;
    c->slots = 1;
    if (json_accept(&c->in, '[')) {
        if (!enter(c, IN_ARRAY, 0))
            return INVALID;
        return json_accept(&c->in, ']') ? leave(c) : WANT_VALUE;
    }
    if (!json_accept(&c->in, '{'))
        return check_scalar(c) ? VALUE_ENDED : INVALID;
    if (json_accept(&c->in, '}'))
        return has_level(c) ? VALUE_ENDED : INVALID;

    struct span key;
    if (!check_string(c, &key))
        return INVALID;
    if (c->has_tags && span_is(key, VALUE_TAG_KEY))
        return begin_tag(c);
    return enter(c, IN_OBJECT, 0) ? begin_member(c, key) : INVALID;
}

static enum step continue_container(struct value_checker *c)
{
    struct value_frame *frame = innermost(c);
    switch (frame->place) {
    case IN_ARRAY:
        if ((frame->number += c->slots) > UINT32_MAX)
            refuse(c, "an array is too long");
        else if (json_accept(&c->in, ','))
            return WANT_VALUE;
        return !c->problem && expect(c, ']', "expected ',' or ']'") ? leave(c) : INVALID;
    case IN_SET:
        return next_entry(c);
    case IN_MAP_KEY:
        frame->place = IN_MAP_VALUE;
        return json_accept(&c->in, ',') ? WANT_VALUE : INVALID;
    case IN_MAP_VALUE:
        frame->place = IN_MAP_KEY;
        return json_accept(&c->in, ']') ? next_entry(c) : INVALID;
    case IN_DICT:
        return json_accept(&c->in, ']') ? next_dict_entry(c) : INVALID;
    case IN_VIEW:
        return end_view(c, frame->number) ? leave(c) : INVALID;
    case IN_SHARED:
        buf_items(&c->shared, uint64_t)[frame->number] = c->bytes;
        return leave(c);
    default:
        if (json_accept(&c->in, ','))
            return next_member(c);
        return expect(c, '}', "expected ',' or '}'") ? leave(c) : INVALID;
    }
}

static int check(struct span json, uint32_t max_depth, bool has_tags, struct error *err)
{
    struct value_checker c = { .in = { json }, .levels_left = max_depth, .has_tags = has_tags };
    enum step step = enter(&c, AT_TOP, 0) ? WANT_VALUE : INVALID;
    while (step == WANT_VALUE || (step == VALUE_ENDED && innermost(&c)->place != AT_TOP))
        step = step == WANT_VALUE ? begin_value(&c) : continue_container(&c);
    bool valid = step == VALUE_ENDED ||
                 refuse(&c, "malformed \"" VALUE_TAG_KEY "\" tag; in data, add a \"$\"");
    json_peek(&c.in);
    valid = valid && (reader_done(&c.in) || refuse(&c, "more text after the value"));

    bool exhausted = c.scratch.failed || c.keys.failed || c.key_text.failed || c.shared.failed ||
                     c.frames.failed;
    buf_free(&c.scratch);
    buf_free(&c.keys);
    buf_free(&c.key_text);
    buf_free(&c.shared);
    buf_free(&c.frames);
    if (exhausted)
        return fail_memory(err);
    if (valid)
        return 0;

    size_t offset = json.len - c.in.rest.len;
    const char *line = offset ? memrchr(json.data, '\n', offset) : NULL;
    return fail(err, -EBADMSG, "%s at line %zu, column %zu", c.problem, text_line_at(json, offset),
                line ? (size_t)(json.data + offset - line) : offset + 1);
}

int value_check(struct span json, uint32_t max_depth, struct error *err)
{
    return check(json, max_depth, true, err);
}

int value_check_plain(struct span json, uint32_t max_depth, struct error *err)
{
    return check(json, max_depth, false, err);
}
