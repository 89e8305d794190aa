#include "base/fields.h"

#include "base/json.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static struct span take_value(struct reader *in)
{
    json_peek(in);
    struct span text = in->rest;
    size_t at = 0;
    for (size_t depth = 0; at < text.len; at++) {
        char c = text.data[at];
        if (c == '"')
            for (at++; at < text.len && text.data[at] != '"';)
                at += text.data[at] == '\\' ? 2 : 1;
        else if (c == '{' || c == '[')
            depth++;
        else if (depth && (c == '}' || c == ']'))
            depth--;
        else if (!depth && strchr(",}] \t\r\n", c))
            break;
    }
    text.len = MIN(at, text.len);
    in->rest = span_skip(in->rest, text.len);
    return text;
}

static bool step_in(struct reader *in, char opening, char closing)
{
    return (json_accept(in, opening) || json_accept(in, ',')) && json_peek(in) != closing;
}

static struct field child_of(const struct field *parent, struct span json, struct span key)
{
    struct field child = { json, .dialect = parent->dialect, .parent = parent, .key = key };
    if (child.dialect)
        return child;
    snprintf(child.path, sizeof(child.path), "%.40s%s%.*s", parent->path,
             parent->path[0] ? "." : "", SPAN_ARGS(utf8_cut(key, 50)));
    return child;
}

bool field_next_member(struct field *rest, struct buf *key, struct field *value)
{
    auto_buf struct buf scratch = { 0 };
    struct reader in = { rest->json };
    if (!step_in(&in, '{', '}'))
        return false;

    struct span text, quoted = in.rest;
    bool has_key = json_read_string(&in, &scratch, &text);
    key->failed |= scratch.failed;
    quoted.len -= in.rest.len;
    if (!has_key || !json_accept(&in, ':'))
        return false;

    buf_truncate(key, 0);
    buf_add_span(key, text);
    *value = child_of(rest, take_value(&in), text);
    value->key = quoted;
    rest->json = in.rest;
    return true;
}

bool field_next_item(struct field *rest, struct field *item)
{
    struct reader in = { rest->json };
    if (!step_in(&in, '[', ']'))
        return false;
    *item = (struct field){ take_value(&in), .dialect = rest->dialect, .parent = rest,
                            .index = rest->items_taken++ };
    if (!item->dialect)
        snprintf(item->path, sizeof(item->path), "each of %.80s", rest->path);
    rest->json = in.rest;
    return true;
}

struct field field_of(const struct field *object, const char *wanted)
{
    auto_buf struct buf key = { 0 };
    struct field rest = *object, value;
    while (field_next_member(&rest, &key, &value)) {
        value.parent = object;
        if (span_is(buf_span(&key), wanted))
            return value;
    }
    return child_of(object, span_of(""), span_of(wanted));
}

/* The key is as the document has it, in quotes, or for an absent member as it was asked for. */
void field_add_key(const struct field *field, struct buf *out)
{
    auto_buf struct buf scratch = { 0 };
    struct span text = field->key;
    json_read_string(&(struct reader){ field->key }, &scratch, &text);
    out->failed |= scratch.failed;
    buf_add_span(out, text);
}

int field_refuse(const struct field *field, struct error *err, const char *format, ...)
{
    struct error problem;
    va_list args;
    va_start(args, format);
    vsnprintf(problem.message, sizeof(problem.message), format, args);
    va_end(args);
    if (field->dialect)
        return field->dialect->refuse(field, problem.message, err);
    return fail(err, ERR_INVALID, "%s %s", field->path[0] ? field->path : "the body",
                problem.message);
}

static bool starts_with(const struct field *field, char c)
{
    return json_peek(&(struct reader){ field->json }) == c;
}

bool field_is_object(const struct field *field)
{
    return starts_with(field, '{');
}

bool field_is_array(const struct field *field)
{
    return starts_with(field, '[');
}

bool field_is_string(const struct field *field)
{
    return starts_with(field, '"');
}

bool fields_find_only(const struct field *fields, size_t count, size_t *index)
{
    size_t set_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (field_is_set(&fields[i])) {
            *index = i;
            set_count++;
        }
    }
    return set_count == 1;
}

int field_check_object(const struct field *field, const char *keys, struct error *err)
{
    if (field_is_set(field) && !field_is_object(field))
        return field_refuse(field, err, "must be an object");
    auto_buf struct buf key = { 0 };
    struct field rest = *field, value;
    while (keys && field_next_member(&rest, &key, &value))
        if (!text_among(buf_span(&key), keys))
            return field_refuse(&value, err, "is not a known key (here they are: %s)", keys);
    return key.failed ? fail_memory(err) : 0;
}

int field_check_array(const struct field *field, struct error *err)
{
    if (field_is_set(field) && !field_is_array(field))
        return field_refuse(field, err, "must be an array");
    return 0;
}

int field_require(const struct field *field, struct error *err)
{
    return field_is_set(field) ? 0 : field_refuse(field, err, "is missing");
}

int field_text(const struct field *field, size_t max_bytes, struct buf *out, struct error *err)
{
    auto_buf struct buf scratch = { 0 };
    struct span text;
    if (!field_is_set(field))
        return 0;
    if (!json_read_string(&(struct reader){ field->json }, &scratch, &text))
        return field_refuse(field, err, "must be a string");
    if (text.len > max_bytes)
        return field_refuse(field, err, "is longer than %zu bytes", max_bytes);
    if (!text_is_plain(text))
        return field_refuse(field, err, "has a NUL or a lone surrogate");
    buf_add_span(out, text);
    return out->failed ? fail_memory(err) : 0;
}

int field_copy(const struct field *field, char *out, size_t size, struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = field_text(field, size - 1, &text, err);
    if (rc == 0 && field_is_set(field))
        memcpy(out, buf_span(&text).data, text.len + 1);
    return rc;
}

bool field_bytes(const struct field *field, struct buf *out)
{
    auto_buf struct buf scratch = { 0 };
    struct span text;
    if (json_read_string(&(struct reader){ field->json }, &scratch, &text))
        buf_add_span(out, text);
    out->failed |= scratch.failed;
    return field_is_string(field);
}

bool field_real(const struct field *field, double *out)
{
    struct span text;
    if (!json_read_number(&(struct reader){ field->json }, &text))
        return false;
    /* What follows it ends the number. */
    *out = strtod(text.data, NULL);
    return true;
}

static bool read_whole_number(const struct field *field, uint64_t max, uint64_t *out)
{
    if (field->dialect && field->dialect->wants_digits)
        return span_to_number(field->json, max, out);

    /* Some languages write 1000 as 1000.0 or 1e3. */
    double number;
    if (!field_real(field, &number) || number < 0 || number > (double)max)
        return false;
    *out = (uint64_t)number;
    return number == (double)*out;
}

int field_number(const struct field *field, uint64_t min, uint64_t max, uint64_t *out,
                 struct error *err)
{
    if (!field_is_set(field))
        return 0;
    uint64_t number;
    if (!read_whole_number(field, max, &number) || number < min)
        return field_refuse(field, err, "must be a whole number from %" PRIu64 " to %" PRIu64, min,
                            max);
    *out = number;
    return 0;
}

int field_flag(const struct field *field, bool *out, struct error *err)
{
    if (!field_is_set(field))
        return 0;
    *out = span_is(field->json, "true");
    if (!*out && !span_is(field->json, "false"))
        return field_refuse(field, err, "must be true or false");
    return 0;
}
