/* A tool's result, as the value that a script would want of it. */
#include "base/json.h"
#include "base/text.h"
#include "base/value_tags.h"
#include "script/value_check.h"
#include "tools/link.h"
#include "tools/link/client.h"

enum {
    MAX_DEPTH = 900
};

/* Nothing in a server's JSON is a tag, so a key that looks like one gains its "$". */
static void add_value(struct buf *out, struct span json)
{
    auto_buf struct buf scratch = { 0 };
    for (struct reader in = { json }; in.rest.len;) {
        const char *start = in.rest.data;
        struct span text;
        if (*start != '"' || !json_read_string(&in, &scratch, &text)) {
            buf_add_char(out, *start);
            in.rest = (struct span){ start + 1, (size_t)(json.data + json.len - start - 1) };
        } else if (value_key_resembles_tag(text) && json_peek(&in) == ':') {
            buf_printf(out, "\"$%.*s\"", SPAN_ARGS(text));
        } else {
            buf_add(out, start, (size_t)(in.rest.data - start));
        }
    }
    out->failed |= scratch.failed;
}

/* Returns whether there is nothing else. */
static bool join_texts(struct field content, struct buf *out)
{
    auto_buf struct buf scratch = { 0 };
    struct field block;
    struct span text;
    bool is_all = true;
    for (size_t count = 0; field_next_item(&content, &block);) {
        if (span_is(field_of(&block, "type").json, "\"text\"") &&
            json_read_string(&(struct reader){ field_of(&block, "text").json }, &scratch, &text)) {
            buf_add_str(out, count++ ? "\n" : "");
            buf_add_span(out, text);
        } else {
            is_all = false;
        }
    }
    return is_all;
}

uint8_t result_read(const struct field *result, struct buf *out)
{
    auto_buf struct buf text = { 0 };
    struct field content = field_of(result, "content"),
                 structured = field_of(result, "structuredContent");
    struct error ignored;
    bool is_text = join_texts(content, &text);
    char first = json_peek(&(struct reader){ buf_span(&text) });
    out->failed |= text.failed;
    if (span_is(field_of(result, "resultType").json, "\"input_required\"")) {
        buf_add_str(out, "The tool asks for more input, which a script cannot give.");
        return LINK_REFUSAL;
    }
    if (span_is(field_of(result, "isError").json, "true")) {
        buf_add_span(out, text.len ? buf_span(&text) : span_of("The tool failed."));
        return LINK_REFUSAL;
    }
    if (field_is_set(&structured) || !is_text)
        add_value(out, field_is_set(&structured) ? structured.json : content.json);
    else if ((first == '{' || first == '[') &&
             value_check_plain(buf_span(&text), MAX_DEPTH, &ignored) == 0)
        add_value(out, buf_span(&text));
    else
        json_add_string(out, buf_span(&text));
    return LINK_VALUE;
}
