#include "bridge/context.h"

#include "base/json.h"
#include "base/value_check.h"
#include "base/value_tags.h"

#include <errno.h>
#include <locale.h>

enum {
    MAX_DEPTH = 100,
    /* The most text that references may repeat, in total. */
    MAX_COPIED_BYTES = 32 << 20
};

/* The text has passed value_check(), so nothing here meets a token that it does not expect. */
struct canonicalizer {
    struct reader in;
    struct buf scratch;
    struct buf shared; /* By id, a buffer with its text: empty until that is complete. */
    size_t copied_bytes;
};

static void write_value(struct canonicalizer *s, struct buf *out);

static void buffers_free(struct buf *buffers)
{
    for (size_t i = 0; i < buf_count(buffers, struct buf); i++)
        buf_free(&buf_items(buffers, struct buf)[i]);
    buf_free(buffers);
}

static struct span read_string(struct canonicalizer *s)
{
    struct span text = span_of("");
    json_read_string(&s->in, &s->scratch, &text);
    return text;
}

static double read_number(struct canonicalizer *s)
{
    struct span text = span_of("");
    json_read_number(&s->in, &text);
    return strtod(text.data, NULL);
}

static void write_number(struct canonicalizer *s, struct buf *out)
{
    struct span text = span_of("");
    json_read_number(&s->in, &text);
    if (value_is_large_integer(text))
        buf_printf(out, "{\"" VALUE_TAG_KEY "\":[\"bigint\",\"%.*s\"]}", SPAN_ARGS(text));
    else
        buf_printf(out, "%.17g", strtod(text.data, NULL) + 0.0);
}

static void write_member(struct canonicalizer *s, struct buf *out)
{
    json_add_string(out, read_string(s));
    json_accept(&s->in, ':');
    buf_add_char(out, ':');
    write_value(s, out);
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(buf_span(left).data, buf_span(right).data);
}

/* One or more items, with commas between them. */
static void write_items(struct canonicalizer *s, struct buf *out,
                        void (*write_item)(struct canonicalizer *s, struct buf *out), bool sorts)
{
    auto_with(buffers_free) struct buf items = { 0 };
    do {
        struct buf item = { 0 };
        write_item(s, &item);
        buf_add(&items, &item, sizeof(item));
        out->failed |= item.failed || items.failed || s->scratch.failed;
        if (items.failed)
            buf_free(&item);
    } while (!out->failed && json_accept(&s->in, ','));

    if (sorts && !out->failed)
        qsort(items.data, buf_count(&items, struct buf), sizeof(struct buf), compare_texts);
    for (size_t i = 0; i < buf_count(&items, struct buf); i++) {
        buf_add_str(out, i ? "," : "");
        buf_add_span(out, buf_span(&buf_items(&items, struct buf)[i]));
    }
}

static void write_shared(struct canonicalizer *s, struct buf *out, enum value_tag tag)
{
    size_t id = (size_t)read_number(s);
    if (tag == TAG_SHARED) {
        struct buf text = { 0 };
        buf_add(&s->shared, &text, sizeof(text));
        if ((out->failed |= s->shared.failed))
            return;
        json_accept(&s->in, ',');
        write_value(s, &text);
        buf_items(&s->shared, struct buf)[id] = text;
    }
    const struct buf *text = &buf_items(&s->shared, struct buf)[id];
    out->failed |= text->failed || (s->copied_bytes += text->len) > MAX_COPIED_BYTES;
    if (text->len)
        buf_add_span(out, buf_span(text));
    else
        buf_printf(out, "{\"" VALUE_TAG_KEY "\":[\"ref\",%zu]}", id); /* A cycle. */
}

static void write_tag(struct canonicalizer *s, struct buf *out)
{
    json_accept(&s->in, ':');
    json_accept(&s->in, '[');
    enum value_tag tag = value_tag_find(read_string(s));
    if (tag == TAG_DICT)
        tag = TAG_MAP;
    bool has_parts = json_accept(&s->in, ',');
    if (tag == TAG_SHARED || tag == TAG_REF) {
        write_shared(s, out, tag);
    } else if (tag < TAG_COUNT) {
        buf_printf(out, "{\"" VALUE_TAG_KEY "\":[\"%s\"%s", value_tag_names[tag],
                   has_parts ? "," : "");
        if (has_parts)
            write_items(s, out, write_value, tag == TAG_SET || tag == TAG_MAP);
        buf_add_str(out, "]}");
    }
    json_accept(&s->in, ']');
}

static void write_object(struct canonicalizer *s, struct buf *out)
{
    struct reader start = s->in;
    if (span_is(read_string(s), VALUE_TAG_KEY)) {
        write_tag(s, out);
    } else {
        s->in = start;
        buf_add_char(out, '{');
        if (json_peek(&s->in) != '}')
            write_items(s, out, write_member, true);
        buf_add_char(out, '}');
    }
    json_accept(&s->in, '}');
}

static void write_value(struct canonicalizer *s, struct buf *out)
{
    static const char *const words[] = { "true", "false", "null" };
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (json_accept_word(&s->in, words[i])) {
            buf_add_str(out, words[i]);
            return;
        }
    }
    if (json_accept(&s->in, '{')) {
        write_object(s, out);
    } else if (json_accept(&s->in, '[')) {
        buf_add_char(out, '[');
        if (json_peek(&s->in) != ']')
            write_items(s, out, write_value, false);
        buf_add_char(out, ']');
        json_accept(&s->in, ']');
    } else if (json_peek(&s->in) == '"') {
        json_add_string(out, read_string(s));
    } else {
        write_number(s, out);
    }
}

int context_canonicalize(struct span json, struct buf *out, struct error *err)
{
    int rc = value_check(json, MAX_DEPTH, err);
    if (rc < 0)
        return rc;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return fail_memory(err);
    locale_t hosts = uselocale(plain);
    struct canonicalizer s = { .in = { json } };
    write_value(&s, out);
    uselocale(hosts);
    freelocale(plain);
    out->failed |= s.scratch.failed;
    buf_free(&s.scratch);
    buffers_free(&s.shared);
    return out->failed ? fail(err, -EMSGSIZE, "too large") : 0;
}
