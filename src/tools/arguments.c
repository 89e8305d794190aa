/* Values become what JSON.stringify() makes of them. What that would lose in silence is refused. */
#include "tools/arguments.h"

#include "base/fields.h"
#include "base/json.h"
#include "base/value_tags.h"
#include "schema/schema.h"

enum {
    MAX_DEPTH = 200,
    /* References let a short text stand for a huge one. */
    MAX_GROWTH_BYTES = 256 * 1024,
    IS_UNDEFINED = 1
};

struct extent {
    size_t start, len; /* `len` is zero until the value has ended. */
};

struct copier {
    struct reader in; /* It has passed value_check(). */
    struct buf *out;
    size_t max_bytes;
    /* A key like a tag keeps its extra "$", so that the copy is still a value. */
    bool keeps_escapes;
    struct buf scratch, shared;
    struct error *err;
};

static int copy_value(struct copier *c, unsigned depth);

static int refuse(struct copier *c, const char *what)
{
    return fail(c->err, ERR_INVALID, "it takes plain JSON, and %s is none", what);
}

static bool read_string(struct copier *c, struct span *text)
{
    return json_read_string(&c->in, &c->scratch, text);
}

static int copy_shared(struct copier *c, bool is_reference, unsigned depth)
{
    struct span digits;
    uint64_t id = 0;
    if (!json_read_number(&c->in, &digits) || !span_to_number(digits, UINT32_MAX, &id))
        return refuse(c, "a broken reference");
    if (!is_reference) {
        buf_add(&c->shared, &(struct extent){ c->out->len }, sizeof(struct extent));
        json_accept(&c->in, ',');
    }
    if (id >= buf_count(&c->shared, struct extent))
        return refuse(c, "a broken reference");
    struct extent it = buf_items(&c->shared, struct extent)[id];
    if (!is_reference) {
        int rc = copy_value(c, depth + 1);
        buf_items(&c->shared, struct extent)[id].len = c->out->len - it.start;
        return rc;
    }
    if (buf_reserve(c->out, it.len))
        buf_add(c->out, c->out->data + it.start, it.len);
    return it.len ? 0 : refuse(c, "a cycle");
}

static int copy_bigint(struct copier *c)
{
    struct span digits;
    if (!read_string(c, &digits))
        return refuse(c, "a broken BigInt");
    buf_add_span(c->out, digits);
    return 0;
}

/* Adds a member whose key has been read, unless its value is undefined. */
static int copy_member(struct copier *c, struct span key, unsigned depth)
{
    size_t before = c->out->len;
    json_add_separator(c->out);
    json_add_string(c->out, key);
    buf_add_char(c->out, ':');
    int rc = copy_value(c, depth + 1);
    if (rc == IS_UNDEFINED)
        buf_truncate(c->out, before);
    return MIN(rc, 0);
}

static int copy_dict(struct copier *c, unsigned depth)
{
    buf_add_char(c->out, '{');
    for (; json_accept(&c->in, '['); json_accept(&c->in, ',')) {
        struct span key;
        if (!value_read_literal_key(&c->in, &key) && !read_string(c, &key))
            return refuse(c, "a broken key");
        auto_buf struct buf name = { 0 };
        if (c->keeps_escapes && value_key_resembles_tag(key))
            buf_add_char(&name, '$');
        buf_add_span(&name, key);
        c->out->failed |= name.failed;

        json_accept(&c->in, ',');
        int rc = copy_member(c, buf_span(&name), depth);
        if (rc < 0)
            return rc;
        json_accept(&c->in, ']');
    }
    buf_add_char(c->out, '}');
    return 0;
}

/* For the tags that plain JSON can express. */
static int copy_tag_parts(struct copier *c, enum value_tag tag, unsigned depth)
{
    switch (tag) {
    case TAG_UNDEFINED:
        return IS_UNDEFINED;
    case TAG_BIGINT:
        return copy_bigint(c);
    case TAG_DICT:
        return copy_dict(c, depth);
    case TAG_DATE:
        return json_peek(&c->in) == '"' ? copy_value(c, depth) : refuse(c, "an invalid Date");
    default:
        return copy_shared(c, tag == TAG_REF, depth);
    }
}

static int copy_tag(struct copier *c, unsigned depth)
{
    static const char *const words[TAG_COUNT + 1] = { [TAG_NUMBER] = "NaN or Infinity",
                                                      [TAG_HOLES] = "a sparse array",
                                                      [TAG_REGEXP] = "a RegExp",
                                                      [TAG_MAP] = "a Map",
                                                      [TAG_SET] = "a Set",
                                                      [TAG_BYTES] = "an ArrayBuffer",
                                                      [TAG_VIEW] = "a typed array",
                                                      [TAG_ERROR] = "an Error",
                                                      [TAG_COUNT] = "a broken tag" };
    struct span name;
    enum value_tag tag =
        json_accept(&c->in, '[') && read_string(c, &name) ? value_tag_find(name) : TAG_COUNT;
    json_accept(&c->in, ',');
    int rc = words[tag] ? refuse(c, words[tag]) : copy_tag_parts(c, tag, depth);
    json_accept(&c->in, ']');
    json_accept(&c->in, '}');
    return rc;
}

static int copy_object(struct copier *c, unsigned depth)
{
    struct span key;
    size_t start = c->out->len;
    buf_add_char(c->out, '{');
    for (; read_string(c, &key) && json_accept(&c->in, ':'); json_accept(&c->in, ',')) {
        if (span_is(key, VALUE_TAG_KEY)) {
            buf_truncate(c->out, start);
            return copy_tag(c, depth);
        }
        bool loses_escape = !c->keeps_escapes && value_key_resembles_tag(key);
        int rc = copy_member(c, span_skip(key, loses_escape), depth);
        if (rc < 0)
            return rc;
    }
    buf_add_char(c->out, '}');
    return json_accept(&c->in, '}') ? 0 : refuse(c, "a broken object");
}

/* The outermost is the arguments, where those left undefined at the end were not given. */
static int copy_array(struct copier *c, unsigned depth)
{
    buf_add_char(c->out, '[');
    size_t given_len = c->out->len;
    for (; !json_accept(&c->in, ']'); json_accept(&c->in, ',')) {
        json_add_separator(c->out);
        int rc = copy_value(c, depth + 1);
        if (rc < 0)
            return rc;
        buf_add_str(c->out, rc == IS_UNDEFINED ? "null" : "");
        given_len = rc == IS_UNDEFINED && !depth ? given_len : c->out->len;
    }
    buf_truncate(c->out, given_len);
    buf_add_char(c->out, ']');
    return 0;
}

/* A large Number has ".0" only to tell it from a BigInt, and a tool's int64 would refuse that. */
static void add_number(struct buf *out, struct span text)
{
    struct span fraction = text, whole;
    bool is_marked =
        span_cut(&fraction, '.', &whole) && span_is(fraction, "0") && value_is_large_integer(whole);
    buf_add_span(out, is_marked ? whole : text);
}

static int copy_value(struct copier *c, unsigned depth)
{
    struct span text;
    if (depth > MAX_DEPTH || c->out->len > c->max_bytes || c->out->failed)
        return fail(c->err, ERR_INVALID,
                    "its arguments exceed %d levels, or repeat objects for over %d bytes",
                    MAX_DEPTH, MAX_GROWTH_BYTES);
    if (json_accept(&c->in, '{'))
        return copy_object(c, depth);
    if (json_accept(&c->in, '['))
        return copy_array(c, depth);
    if (json_read_number(&c->in, &text)) {
        add_number(c->out, text);
        return 0;
    }
    const char *start = c->in.rest.data;
    if (!read_string(c, &text) && !json_accept_word(&c->in, "true") &&
        !json_accept_word(&c->in, "false") && !json_accept_word(&c->in, "null"))
        return refuse(c, "a broken value");
    buf_add(c->out, start, (size_t)(c->in.rest.data - start));
    return 0;
}

static int copy(struct span json, bool keeps_escapes, struct buf *out, struct error *err)
{
    struct copier c = { { json }, out, json.len + MAX_GROWTH_BYTES, keeps_escapes, .err = err };
    int rc = copy_value(&c, 0);
    buf_free(&c.scratch);
    buf_free(&c.shared);
    return out->failed ? fail_memory(err) : rc;
}

struct span arguments_show(const struct cordon_call_info *call, struct buf *storage)
{
    const struct tool *tool = call->specifier ? NULL : call->function_data;
    struct span given = span_of(call->arguments);
    return tool && tool->schema && copy(given, true, storage, &(struct error){ 0 }) == 0
               ? buf_span(storage)
               : given;
}

static int check_input(const struct tool *tool, struct buf *plain, struct error *err)
{
    struct field rest = { buf_span(plain) }, input;
    if (!field_next_item(&rest, &input)) {
        buf_truncate(plain, 0);
        buf_add_str(plain, "[{}]");
        return schema_check(tool->schema, span_of("{}"), "input", err);
    }
    return field_next_item(&rest, &(struct field){ 0 })
               ? fail(err, ERR_INVALID, "it takes one argument")
               : schema_check(tool->schema, input.json, "input", err);
}

int arguments_read(const struct tool *tool, struct span arguments, struct buf *out,
                   struct error *err)
{
    int rc = copy(arguments, false, out, err);
    if (rc == 0)
        rc = tool->declared.input_schema.len
                 ? check_input(tool, out, err)
                 : schema_check(tool->schema, buf_span(out), "arguments", err);
    if (out->failed)
        return fail_memory(err);
    return rc ? fail(err, ERR_INVALID, "%.100s was not called: %s", tool->declared.name,
                     err->message)
              : 0;
}
