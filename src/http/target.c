#include "http/target.h"

#include "base/text.h"

#include <ctype.h>

static bool is_unreserved(char c)
{
    return (isascii(c) && isalnum(c)) || (c && strchr("-._~", c));
}

/* Takes one byte or one escape off non-empty text, and says which it was. */
static bool next_byte(struct span *text, char *out)
{
    bool is_escape = text->len >= 3 && text->data[0] == '%' && isxdigit((uint8_t)text->data[1]) &&
                     isxdigit((uint8_t)text->data[2]);
    *out = (char)(is_escape ? strtol((char[]){ text->data[1], text->data[2], 0 }, NULL, 16)
                            : text->data[0]);
    *text = span_skip(*text, is_escape ? 3 : 1);
    return is_escape;
}

void percent_decode(struct buf *out, struct span text, bool has_plus_for_space)
{
    for (char c; text.len;) {
        bool is_escape = next_byte(&text, &c);
        buf_add_char(out, (char)(c == '+' && !is_escape && has_plus_for_space ? ' ' : c));
    }
}

static void add_byte(struct buf *out, char c, bool escapes)
{
    if (escapes)
        buf_printf(out, "%%%02X", (uint8_t)c);
    else
        buf_add_char(out, c);
}

static bool normalize_escapes(struct buf *out, struct span path)
{
    for (char c; path.len;) {
        bool is_escape = next_byte(&path, &c);
        if (ascii_is_control(c) || (c == '%' && !is_escape))
            return false;
        add_byte(out, c, !is_unreserved(c) && (is_escape || !strchr("/!$&'()*+,;=:@", c)));
    }
    return true;
}

static bool is_dot_segment(struct span segment)
{
    return span_is(segment, ".") || span_is(segment, "..");
}

static void resolve(struct buf *out, struct span path)
{
    for (bool has_more = true; has_more;) {
        struct span segment;
        has_more = span_cut(&path, '/', &segment);
        if (span_is(segment, "..") && out->len)
            buf_truncate(out, (size_t)((char *)memrchr(out->data, '/', out->len) - out->data));
        bool is_name = segment.len && !is_dot_segment(segment);
        if (is_name || !has_more)
            buf_printf(out, "/%.*s", is_name ? (int)segment.len : 0, segment.data);
    }
}

/* A server behind another may decode a second time. */
static bool loosen(struct buf *out, struct span strict)
{
    auto_buf struct buf once = { 0 };
    auto_buf struct buf twice = { 0 };
    percent_decode(&once, strict, false);
    percent_decode(&twice, buf_span(&once), false);
    out->failed |= once.failed || twice.failed;
    for (size_t i = 0; i < twice.len; i++) {
        if (ascii_is_control(twice.data[i]))
            return false;
        if (twice.data[i] == '\\')
            twice.data[i] = '/';
    }
    struct span rest = buf_span(&twice);
    for (bool has_more = true; has_more;) {
        struct span whole, segment;
        has_more = span_cut(&rest, '/', &whole);
        span_cut(&whole, ';', &segment);
        if (is_dot_segment(segment))
            return false;
        if (segment.len || !has_more)
            buf_printf(out, "/%.*s", SPAN_ARGS(segment));
    }
    return true;
}

bool path_read(struct span path, struct buf readings[READING_COUNT])
{
    auto_buf struct buf spelt = { 0 };
    if (!span_starts(path, "/") || !normalize_escapes(&spelt, path))
        return false;
    resolve(&readings[READING_STRICT], buf_span(&spelt));
    return loosen(&readings[READING_LOOSE], buf_span(&readings[READING_STRICT])) && !spelt.failed &&
           !readings[READING_STRICT].failed && !readings[READING_LOOSE].failed;
}

static bool is_package_word(struct span word)
{
    for (size_t i = 0; i < word.len; i++)
        if (!is_unreserved(word.data[i]))
            return false;
    return word.len > 0;
}

/* npm asks for the package "@scope/name" as "@scope%2fname". Returns that escape, or NULL. */
static const char *find_scope_escape(struct span path)
{
    for (struct span name, scope; path.len;) {
        span_cut(&path, '/', &name);
        span_cut(&name, '%', &scope);
        if (span_starts(scope, "@") && is_package_word(span_skip(scope, 1)) &&
            span_starts(name, "2F") && is_package_word(span_skip(name, 2)))
            return scope.data + scope.len;
    }
    return NULL;
}

static bool respell_scope(struct http_request *request)
{
    struct span path = buf_span(&request->paths[READING_STRICT]);
    const char *escape = request->has_plain_path ? find_scope_escape(path) : NULL;
    if (!escape)
        return true;
    struct span before = { path.data, (size_t)(escape - path.data) };
    struct span after = span_skip(path, before.len + strlen("%2F"));
    buf_printf(&request->scope_unescaped, "%.*s/%.*s", SPAN_ARGS(before), SPAN_ARGS(after));
    buf_printf(&request->scope_lower_case, "%.*s%%2f%.*s", SPAN_ARGS(before), SPAN_ARGS(after));
    return !request->scope_unescaped.failed && !request->scope_lower_case.failed;
}

static struct span add_decoded(struct buf *out, struct span text)
{
    size_t start = out->len;
    percent_decode(out, text, true);
    return span_skip(buf_span(out), start);
}

static void read_parameters(struct http_request *request)
{
    struct span rest = span_skip(request->query, request->query.len > 0), pair, name;
    /* All at once, so that the buffer does not move under the spans. */
    if (!buf_reserve(&request->decoded, rest.len + 1))
        return;
    while (rest.len && buf_count(&request->parameters, struct http_field) <= HTTP_MAX_PARAMETERS) {
        span_cut(&rest, '&', &pair);
        span_cut(&pair, '=', &name);
        struct http_field field = { .name = add_decoded(&request->decoded, name) };
        field.value = add_decoded(&request->decoded, pair);
        buf_add(&request->parameters, &field, sizeof(field));
    }
}

static void note_override(struct http_request *request, const struct buf *fields, const char *names,
                          size_t *count)
{
    buf_each(fields, const struct http_field, field) {
        if (http_name_among(field->name, names)) {
            request->methods[READING_LOOSE] = field->value;
            ++*count;
        }
    }
}

int http_request_read(struct http_request *out, const struct http_head *head, struct error *err)
{
    *out = (struct http_request){ head, { head->method, head->method } };
    struct span rest = head->target, protocol;
    span_cut(&rest, '?', &out->path);
    out->query = span_skip(head->target, out->path.len);
    if (!span_starts(out->path, "/") || span_is_caseless(head->method, "CONNECT"))
        return fail(err, -EBADMSG, "it is meant for a proxy");
    if (memchr(head->target.data, '#', head->target.len))
        return fail(err, -EBADMSG, "it has a fragment");
    out->has_plain_path = path_read(out->path, out->paths);
    out->opens_websocket = head->upgrades && head->framing == HTTP_NO_BODY &&
                           http_find(head, "upgrade", &protocol) == 1 &&
                           span_is_caseless(protocol, "websocket");
    read_parameters(out);
    if (!respell_scope(out) || out->decoded.failed || out->parameters.failed)
        return fail_memory(err);
    if (buf_count(&out->parameters, struct http_field) > HTTP_MAX_PARAMETERS)
        return fail(err, -EBADMSG, "its query has more than %d parameters", HTTP_MAX_PARAMETERS);
    size_t overrides = 0;
    note_override(out, &head->fields, METHOD_OVERRIDE_HEADERS, &overrides);
    note_override(out, &out->parameters, "_method", &overrides);
    return overrides > 1 ? fail(err, -EBADMSG, "it overrides its method twice") : 0;
}

void http_request_free(struct http_request *request)
{
    for (size_t i = 0; i < READING_COUNT; i++)
        buf_free(&request->paths[i]);
    buf_free(&request->scope_unescaped);
    buf_free(&request->scope_lower_case);
    buf_free(&request->parameters);
    buf_free(&request->decoded);
    *request = (struct http_request){ 0 };
}
