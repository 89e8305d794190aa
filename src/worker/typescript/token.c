#include "worker/typescript/token.h"

struct code_point {
    uint32_t value;
    uint32_t bytes;
};

/* The blocks of punctuation and symbols, which is where a stray character in a name comes from. */
static const struct {
    uint32_t first, last;
} never_in_names[] = {
    { 0x80, 0xa9 },     { 0xab, 0xb4 },     { 0xb6, 0xb6 },       { 0xb8, 0xb9 },
    { 0xbb, 0xbf },     { 0xd7, 0xd7 },     { 0xf7, 0xf7 },       { 0x1680, 0x1680 },
    { 0x2000, 0x200b }, { 0x200e, 0x203e }, { 0x2041, 0x2070 },   { 0x20a0, 0x20cf },
    { 0x2190, 0x2bff }, { 0x3000, 0x3004 }, { 0x3008, 0x3020 },   { 0xfeff, 0xff0f },
    { 0xff1a, 0xff20 }, { 0xfff0, 0xffff }, { 0x1f000, 0x1faff },
};

/* Longest first. */
static const char *const long_punctuators[] = {
    "...", "===", "!==", "**=", "<<=", "||=", "&&=", "?\?=", "=>", "==", "!=", "<=", "||", "&&",
    "??",  "?.",  "++",  "--",  "**",  "+=",  "-=",  "*=",   "/=", "%=", "|=", "&=", "^=",
};

static char byte_at(struct span source, uint32_t offset)
{
    return (char)(offset < source.len ? source.data[offset] : '\0');
}

static struct code_point code_point_at(struct span source, uint32_t offset)
{
    struct code_point point = { (uint8_t)byte_at(source, offset), 1 };
    if (point.value >= 0x80) {
        struct span rest = span_skip(source, offset);
        utf8_next(&rest, &point.value);
        point.bytes = (uint32_t)(source.len - offset - rest.len);
    }
    return point;
}

static bool is_line_break(uint32_t c)
{
    return c == '\n' || c == '\r' || c == 0x2028 || c == 0x2029;
}

static bool is_space(uint32_t c)
{
    if (c < 0x80)
        return c == ' ' || (c >= '\t' && c <= '\r');
    return c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 ||
           c == 0x202f || c == 0x205f || c == 0x3000 || c == 0xfeff;
}

static bool is_name_part(uint32_t c)
{
    if (c < 0x80)
        return is_word_byte((char)c);
    for (size_t i = 0; i < ARRAY_LEN(never_in_names); i++) {
        if (c >= never_in_names[i].first && c <= never_in_names[i].last)
            return false;
    }
    return true;
}

bool text_has_line_break(struct span text)
{
    for (uint32_t i = 0; i < text.len; i++) {
        if (is_line_break(code_point_at(text, i).value))
            return true;
    }
    return false;
}

static uint32_t skip_trivia(struct span source, uint32_t at, bool *saw_break)
{
    while (at < source.len) {
        struct code_point point = code_point_at(source, at);
        if (is_space(point.value)) {
            *saw_break |= is_line_break(point.value);
            at += point.bytes;
        } else if (point.value == '/' && byte_at(source, at + 1) == '/') {
            while (at < source.len && !is_line_break(code_point_at(source, at).value))
                at++;
        } else if (point.value == '/' && byte_at(source, at + 1) == '*') {
            uint32_t end = at + 2;
            while (end < source.len && !span_starts(span_skip(source, end), "*/"))
                end++;
            if (end == source.len)
                break;
            *saw_break |= text_has_line_break((struct span){ source.data + at, end - at });
            at = end + 2;
        } else {
            break;
        }
    }
    return at;
}

static uint32_t word_end(struct span source, uint32_t at)
{
    for (struct code_point point; is_name_part((point = code_point_at(source, at)).value);)
        at += point.bytes;
    return at;
}

static uint32_t digits_end(struct span source, uint32_t at, bool (*is_valid)(char))
{
    while (is_valid(byte_at(source, at)) ||
           (byte_at(source, at) == '_' && is_valid(byte_at(source, at + 1))))
        at++;
    return at;
}

static bool is_hex_digit(char c)
{
    return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'f');
}

static uint32_t number_end(struct span source, uint32_t at)
{
    int base = byte_at(source, at + 1) | 0x20;
    if (source.data[at] == '0' && (base == 'x' || base == 'o' || base == 'b')) {
        at = digits_end(source, at + 2, is_hex_digit);
    } else {
        at = digits_end(source, at, is_digit);
        if (byte_at(source, at) == '.')
            at = digits_end(source, at + 1, is_digit);
        if ((byte_at(source, at) | 0x20) == 'e') {
            char sign = byte_at(source, at + 1);
            at = digits_end(source, at + 1 + (sign == '+' || sign == '-'), is_digit);
        }
    }
    return at + (byte_at(source, at) == 'n');
}

static enum token_kind scan_string(struct span source, uint32_t start, uint32_t *end)
{
    uint32_t at = start + 1;
    while (at < source.len && source.data[at] != '\n' && source.data[at] != '\r') {
        char c = source.data[at++];
        if (c == source.data[start]) {
            *end = at;
            return TOKEN_STRING;
        }
        if (c == '\\' && at < source.len)
            at += span_starts(span_skip(source, at), "\r\n") ? 2 : 1;
    }
    *end = at;
    return TOKEN_INVALID;
}

static uint32_t punctuator_end(struct span source, uint32_t at)
{
    struct span rest = span_skip(source, at);
    if (span_starts(rest, "?.") && is_digit(byte_at(source, at + 2)))
        return at + 1;
    for (size_t i = 0; i < ARRAY_LEN(long_punctuators); i++) {
        if (long_punctuators[i][0] == rest.data[0] && span_starts(rest, long_punctuators[i]))
            return at + (uint32_t)strlen(long_punctuators[i]);
    }
    return at + 1;
}

static enum token_kind scan_token(struct span source, uint32_t start, uint32_t *end)
{
    char first = source.data[start];
    if (is_digit(first) || (first == '.' && is_digit(byte_at(source, start + 1)))) {
        *end = number_end(source, start);
        return TOKEN_NUMBER;
    }
    if (first == '"' || first == '\'')
        return scan_string(source, start, end);
    if (span_starts(span_skip(source, start), "/*")) {
        *end = (uint32_t)source.len;
        return TOKEN_INVALID;
    }

    *end = word_end(source, start);
    if (*end > start)
        return TOKEN_WORD;
    if (first > ' ' && first <= '~') {
        *end = punctuator_end(source, start);
        return TOKEN_PUNCTUATOR;
    }
    *end = start + code_point_at(source, start).bytes;
    return TOKEN_INVALID;
}

struct token token_at(struct span source, uint32_t offset)
{
    struct token token = { .kind = TOKEN_END };
    token.start = token.end = skip_trivia(source, offset, &token.after_break);
    if (token.start < source.len)
        token.kind = scan_token(source, token.start, &token.end);
    token.text = (struct span){ source.data + token.start, token.end - token.start };
    return token;
}

bool token_is_identifier(struct token token)
{
    return token.kind == TOKEN_WORD &&
           !token_among(token, "break case catch class const continue debugger default delete do "
                               "else enum export extends false finally for function if import in "
                               "instanceof new null return super switch this throw true try "
                               "typeof var void while with");
}
