#include "base/json.h"

#include "base/text.h"

static const char escape_letters[] = "\"\\bfnrt/";
static const char escaped_characters[] = "\"\\\b\f\n\r\t/";

bool json_accept_word(struct reader *in, const char *word)
{
    json_peek(in);
    if (!span_starts(in->rest, word))
        return false;
    in->rest = span_skip(in->rest, strlen(word));
    return true;
}

static bool take_either(struct span *text, char a, char b)
{
    if (!text->len || (text->data[0] != a && text->data[0] != b))
        return false;
    *text = span_skip(*text, 1);
    return true;
}

static bool take_digits(struct span *text)
{
    size_t count = 0;
    while (count < text->len && text->data[count] >= '0' && text->data[count] <= '9')
        count++;
    *text = span_skip(*text, count);
    return count > 0;
}

bool json_read_number(struct reader *in, struct span *text)
{
    json_peek(in);
    struct span rest = in->rest;
    take_either(&rest, '-', '-');
    if (!take_either(&rest, '0', '0') && !take_digits(&rest))
        return false;
    if (take_either(&rest, '.', '.') && !take_digits(&rest))
        return false;
    if (take_either(&rest, 'e', 'E')) {
        take_either(&rest, '+', '-');
        if (!take_digits(&rest))
            return false;
    }
    return read_span(in, in->rest.len - rest.len, text);
}

static bool take_code_unit(struct span *text, uint32_t *unit)
{
    if (text->len < 6 || !span_starts(*text, "\\u"))
        return false;
    uint32_t value = 0;
    for (size_t i = 2; i < 6; i++) {
        char c = text->data[i], lower = (char)(c | 0x20);
        if (c >= '0' && c <= '9')
            value = value << 4 | (uint32_t)(c - '0');
        else if (lower >= 'a' && lower <= 'f')
            value = value << 4 | (uint32_t)(lower - 'a' + 10);
        else
            return false;
    }
    *text = span_skip(*text, 6);
    *unit = value;
    return true;
}

static bool take_escape(struct span *text, struct buf *out)
{
    uint32_t point, low;
    if (take_code_unit(text, &point)) {
        struct span after = *text;
        if (point >> 10 == 0x36 && take_code_unit(&after, &low) && low >> 10 == 0x37) {
            point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
            *text = after;
        }
        utf8_add(out, point);
        return true;
    }
    const char *letter =
        text->len >= 2 && text->data[1] ? strchr(escape_letters, text->data[1]) : NULL;
    if (!letter)
        return false;
    buf_add_char(out, escaped_characters[letter - escape_letters]);
    *text = span_skip(*text, 2);
    return true;
}

/* Takes the longest run of characters that a string can hold as they are. */
static struct span take_literal_run(struct span *text)
{
    struct span rest = *text;
    for (;;) {
        size_t ascii = 0;
        for (uint8_t c; ascii < rest.len && (c = (uint8_t)rest.data[ascii]) >= 0x20 && c < 0x80 &&
                        c != '"' && c != '\\';)
            ascii++;
        rest = span_skip(rest, ascii);
        struct span after = rest;
        uint32_t point;
        if (!rest.len || (uint8_t)rest.data[0] < 0x80 || !utf8_next(&after, &point) ||
            is_surrogate(point))
            break;
        rest = after;
    }
    struct span run = { text->data, text->len - rest.len };
    *text = rest;
    return run;
}

bool json_read_string(struct reader *in, struct buf *scratch, struct span *text)
{
    if (!json_accept(in, '"'))
        return false;
    struct span run = take_literal_run(&in->rest);
    if (span_starts(in->rest, "\\")) {
        buf_truncate(scratch, 0);
        buf_add_span(scratch, run);
        while (span_starts(in->rest, "\\")) {
            if (!take_escape(&in->rest, scratch))
                return false;
            buf_add_span(scratch, take_literal_run(&in->rest));
        }
        run = buf_span(scratch);
    }
    if (scratch->failed || !take_either(&in->rest, '"', '"'))
        return false;
    *text = run;
    return true;
}

static void add_code_unit(struct buf *out, uint32_t unit)
{
    char text[7] = "\\u";
    hex_encode(text + 2, (uint8_t[]){ (uint8_t)(unit >> 8), (uint8_t)unit }, 2);
    buf_add(out, text, 6);
}

static void add_escape(struct buf *out, uint32_t point)
{
    const char *known = point && point < 0x7f ? strchr(escaped_characters, (int)point) : NULL;
    if (known) {
        buf_add(out, (char[]){ '\\', escape_letters[known - escaped_characters] }, 2);
        return;
    }
    if (point >= 0x10000)
        add_code_unit(out, 0xd800 + ((point - 0x10000) >> 10));
    add_code_unit(out, point >= 0x10000 ? 0xdc00 + (point & 0x3ff) : point);
}

void json_add_string(struct buf *out, struct span text)
{
    buf_add_char(out, '"');
    for (;;) {
        buf_add_span(out, take_literal_run(&text));
        if (!text.len)
            break;
        uint32_t point;
        utf8_next(&text, &point);
        add_escape(out, point);
    }
    buf_add_char(out, '"');
}

void json_add_separator(struct buf *out)
{
    if (out->len && out->data[out->len - 1] != '{' && out->data[out->len - 1] != '[')
        buf_add_char(out, ',');
}

void json_add_key(struct buf *out, const char *key)
{
    json_add_separator(out);
    buf_add_char(out, '"');
    buf_add_str(out, key);
    buf_add_str(out, "\":");
}

void json_add_text_member(struct buf *out, const char *key, const char *text)
{
    if (!text)
        return;
    json_add_key(out, key);
    json_add_string(out, span_of(text));
}

void json_add_span_member(struct buf *out, const char *key, struct span text)
{
    if (!text.len)
        return;
    json_add_key(out, key);
    json_add_string(out, text);
}

void json_add_raw_member(struct buf *out, const char *key, struct span json)
{
    if (!json.len)
        return;
    json_add_key(out, key);
    buf_add_span(out, json);
}

void json_add_flag_member(struct buf *out, const char *key, bool flag)
{
    if (!flag)
        return;
    json_add_key(out, key);
    buf_add_str(out, "true");
}

void json_add_count_member(struct buf *out, const char *key, uint64_t count)
{
    json_add_key(out, key);
    char digits[20];
    size_t start = sizeof(digits);
    do
        digits[--start] = (char)('0' + count % 10);
    while (count /= 10);
    buf_add(out, digits + start, sizeof(digits) - start);
}

static bool is_plain_in_any_place(char c)
{
    return c > '"' && c < 0x7f && c != '\\';
}

void json_add_visible_part(struct buf *out, struct span *json, size_t bytes,
                           struct json_place *place)
{
    size_t left_bytes = json->len - MIN(json->len, bytes);
    while (json->len > left_bytes) {
        size_t plain = 0;
        while (plain < json->len - left_bytes && is_plain_in_any_place(json->data[plain]))
            plain++;
        if (plain) {
            buf_add(out, json->data, plain);
            *json = span_skip(*json, plain);
            place->is_after_backslash = false;
            continue;
        }
        uint32_t point;
        utf8_next(json, &point);
        if (!place->is_in_string && point <= ' ')
            continue;
        if (point == '"' && !place->is_after_backslash)
            place->is_in_string = !place->is_in_string;
        place->is_after_backslash = point == '\\' && !place->is_after_backslash;
        if (is_hidden_character(point))
            add_escape(out, point);
        else
            utf8_add(out, point);
    }
}

void json_add_visible(struct buf *out, struct span json)
{
    json_add_visible_part(out, &json, json.len, &(struct json_place){ 0 });
}
