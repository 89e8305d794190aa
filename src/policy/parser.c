#include "policy/parser.h"

#include "base/json.h"
#include "base/text.h"

enum {
    MAX_QUOTED_KEY_BYTES = 120
};

static void add_path(struct buf *out, const struct field *field)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (!field->parent)
        return;
    add_path(out, field->parent);
    if (!field->key.len) {
        buf_printf(out, "[%zu]", field->index);
        return;
    }

    auto_buf struct buf key = { 0 };
    field_add_key(field, &key);
    out->failed |= key.failed;
    if (key.len && strspn(key.data, plain) == key.len) {
        buf_printf(out, "%s%.*s", out->len ? "." : "", MAX_QUOTED_KEY_BYTES, key.data);
    } else {
        buf_add_char(out, '[');
        json_add_string(out, utf8_cut(buf_span(&key), MAX_QUOTED_KEY_BYTES));
        buf_add_char(out, ']');
    }
}

static struct buf path_of(const struct field *field)
{
    struct buf path = { 0 };
    add_path(&path, field);
    if (!field->parent)
        buf_add_str(&path, "the policy");
    return path;
}

int parser_refuse_at_path(const struct field *field, const char *problem, struct error *err)
{
    auto_buf struct buf path = path_of(field);
    return fail(err, ERR_INVALID, "%s %s", buf_span(&path).data, problem);
}

struct span parser_keep(const struct parser *p, const struct buf *text)
{
    struct buf *strings = &p->policy->strings;
    char *copy = text->failed ? NULL : span_copy(buf_span(text));
    strings->failed |= !copy;
    buf_add(strings, &copy, sizeof(copy));
    if (!strings->failed)
        return (struct span){ copy, text->len };
    free(copy);
    return span_of("");
}

const char *parser_path(const struct parser *p, const struct field *field)
{
    auto_buf struct buf path = path_of(field);
    return parser_keep(p, &path).data;
}

int parser_text(const struct parser *p, const struct field *field, const char **out)
{
    auto_buf struct buf text = { 0 };
    int rc = field_text(field, SIZE_MAX, &text, p->err);
    *out = text.len ? parser_keep(p, &text).data : "";
    return rc;
}

bool parser_next_member(const struct parser *p, struct field *rest, const char **key,
                        struct field *value)
{
    auto_buf struct buf text = { 0 };
    bool has_member = field_next_member(rest, &text, value);
    p->policy->strings.failed |= text.failed;
    /* A NUL would cut the key short. As "", it is refused: that is no host and no header. */
    *key = has_member && text_is_plain(buf_span(&text)) ? parser_keep(p, &text).data : "";
    return has_member;
}

void *parser_append(struct buf *array, size_t size)
{
    char *item = buf_reserve(array, size);
    if (!item)
        return NULL;
    buf_commit(array, size);
    return memset(item, 0, size);
}

int parser_finish(const struct parser *p, int rc)
{
    if (p->policy->strings.failed || p->policy->sources.failed)
        return fail_memory(p->err);
    return rc;
}
