#include "base/text.h"

#include <errno.h>

bool utf8_next(struct span *text, uint32_t *point)
{
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
    const uint8_t *bytes = (const uint8_t *)text->data;
    uint32_t value = bytes[0];
    size_t len = 1;
    bool valid = true;

    if (value >= 0x80) {
        len = 2u + (value >= 0xe0) + (value >= 0xf0);
        valid = value >= 0xc0 && value < 0xf8 && len <= text->len;
        value &= 0x7fu >> len;
        for (size_t i = 1; valid && i < len; i++) {
            valid = (bytes[i] & 0xc0) == 0x80;
            value = value << 6 | (bytes[i] & 0x3fu);
        }
        valid = valid && value >= smallest[len] && value <= 0x10ffff;
    }
    *point = valid ? value : REPLACEMENT_CHARACTER;
    *text = span_skip(*text, valid ? len : 1);
    return valid;
}

size_t utf8_valid_len(struct span text)
{
    struct span rest = text;
    while (rest.len) {
        size_t valid_len = text.len - rest.len;
        uint32_t point;
        if (!utf8_next(&rest, &point) || is_surrogate(point))
            return valid_len;
    }
    return text.len;
}

int text_check_utf8(struct span name, struct span text, struct error *err)
{
    size_t valid_len = utf8_valid_len(text);
    if (valid_len == text.len)
        return 0;
    if (span_starts(text, "\xff\xfe") || span_starts(text, "\xfe\xff"))
        return fail(err, -EILSEQ, "%.*s is UTF-16: save it as UTF-8", SPAN_ARGS(name));
    return fail(err, -EILSEQ, "%.*s is not UTF-8 at line %zu: save it as UTF-8", SPAN_ARGS(name),
                text_line_at(text, valid_len));
}

struct span utf8_cut(struct span text, size_t max_bytes)
{
    if (text.len <= max_bytes)
        return text;
    while (max_bytes && (text.data[max_bytes] & 0xc0) == 0x80)
        max_bytes--;
    return (struct span){ text.data, max_bytes };
}

void utf8_add(struct buf *out, uint32_t point)
{
    static const uint8_t lead[] = { 0, 0, 0xc0, 0xe0, 0xf0 };
    size_t len = 1u + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = len - 1; i > 0; i--, point >>= 6)
        bytes[i] = (uint8_t)(0x80 | (point & 0x3f));
    bytes[0] = (uint8_t)(lead[len] | point);
    buf_add(out, bytes, len);
}

struct span text_skip_bom(struct span text)
{
    return span_starts(text, "\xef\xbb\xbf") ? span_skip(text, 3) : text;
}

struct span text_trim_end(struct span text)
{
    while (text.len && strchr(" \t\r\n", text.data[text.len - 1]))
        text.len--;
    return text;
}

struct span text_trim(struct span text)
{
    while (text.len && strchr(" \t\r\n", text.data[0]))
        text = span_skip(text, 1);
    return text_trim_end(text);
}

bool text_among(struct span text, const char *choices)
{
    while (*choices) {
        size_t len = (size_t)(strchrnul(choices, ' ') - choices);
        if (span_equal(text, (struct span){ choices, len }))
            return true;
        choices += len + (choices[len] == ' ');
    }
    return false;
}

size_t text_line_at(struct span text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset && i < text.len; i++)
        line += text.data[i] == '\n';
    return line;
}

bool is_hidden_character(uint32_t point)
{
    /* Unicode's controls, line separators, surrogates and default-ignorable code points. */
    static const uint32_t ranges[][2] = {
        { 0x0000, 0x001f }, { 0x007f, 0x009f },   { 0x00ad, 0x00ad },   { 0x034f, 0x034f },
        { 0x061c, 0x061c }, { 0x115f, 0x1160 },   { 0x17b4, 0x17b5 },   { 0x180b, 0x180f },
        { 0x200b, 0x200f }, { 0x2028, 0x202e },   { 0x2060, 0x206f },   { 0x3164, 0x3164 },
        { 0xd800, 0xdfff }, { 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff },   { 0xffa0, 0xffa0 },
        { 0xfff0, 0xfffb }, { 0x1bca0, 0x1bca3 }, { 0x1d173, 0x1d17a }, { 0xe0000, 0xe0fff },
    };
    for (size_t i = 0; i < ARRAY_LEN(ranges) && point >= ranges[i][0]; i++)
        if (point <= ranges[i][1])
            return true;
    return false;
}

void text_add_clean(struct buf *out, struct span text)
{
    while (text.len) {
        uint32_t point;
        utf8_next(&text, &point);
        utf8_add(out, point == 0 || is_surrogate(point) ? REPLACEMENT_CHARACTER : point);
    }
}

void text_add_visible(struct buf *out, struct span text, bool multiline)
{
    while (text.len) {
        uint32_t point;
        utf8_next(&text, &point);
        if (!is_hidden_character(point) || (multiline && (point == '\n' || point == '\t')))
            utf8_add(out, point);
        else
            buf_printf(out, "\\u{%x}", point);
    }
}

void hex_encode(char *out, const void *bytes, size_t len)
{
    static const char digits[] = "0123456789abcdef";
    for (const uint8_t *byte = bytes; len; len--, byte++) {
        *out++ = digits[*byte >> 4];
        *out++ = digits[*byte & 15];
    }
    *out = '\0';
}

size_t utf8_unfinished_bytes(struct span text)
{
    for (size_t len = 1; len <= MIN(text.len, (size_t)3); len++) {
        uint8_t byte = (uint8_t)text.data[text.len - len];
        if (byte >= 0xc0)
            return len < 2U + (byte >= 0xe0) + (byte >= 0xf0) ? len : 0;
        if (byte < 0x80)
            break;
    }
    return 0;
}
