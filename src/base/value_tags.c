#include "base/value_tags.h"

#include "base/json.h"

const char *const value_tag_names[TAG_COUNT] = {
    [TAG_UNDEFINED] = "undefined",
    [TAG_NUMBER] = "number",
    [TAG_BIGINT] = "bigint",
    [TAG_HOLES] = "holes",
    [TAG_REF] = "ref",
    [TAG_SHARED] = "shared",
    [TAG_DATE] = "date",
    [TAG_REGEXP] = "regexp",
    [TAG_MAP] = "map",
    [TAG_SET] = "set",
    [TAG_BYTES] = "bytes",
    [TAG_VIEW] = "view",
    [TAG_ERROR] = "error",
    [TAG_DICT] = "dict",
};

const struct view_type view_types[VIEW_TYPE_COUNT] = {
    { "DataView", 1 },          { "Int8Array", 1 },    { "Uint8Array", 1 },
    { "Uint8ClampedArray", 1 }, { "Int16Array", 2 },   { "Uint16Array", 2 },
    { "Int32Array", 4 },        { "Uint32Array", 4 },  { "Float16Array", 2 },
    { "Float32Array", 4 },      { "Float64Array", 8 }, { "BigInt64Array", 8 },
    { "BigUint64Array", 8 },
};

enum value_tag value_tag_find(struct span name)
{
    enum value_tag tag = 0;
    while (tag < TAG_COUNT && !span_is(name, value_tag_names[tag]))
        tag++;
    return tag;
}

size_t view_type_find(struct span name)
{
    size_t type = 0;
    while (type < VIEW_TYPE_COUNT && !span_is(name, view_types[type].name))
        type++;
    return type;
}

bool value_key_resembles_tag(struct span key)
{
    size_t dollars = 0;
    while (dollars < key.len && key.data[dollars] == '$')
        dollars++;
    return dollars && span_is(span_skip(key, dollars - 1), VALUE_TAG_KEY);
}

bool value_is_integer(struct span text)
{
    if (span_is(text, "0"))
        return true;
    struct span digits = span_skip(text, span_starts(text, "-"));
    for (size_t i = 0; i < digits.len; i++)
        if (digits.data[i] < '0' || digits.data[i] > '9')
            return false;
    return digits.len && digits.data[0] != '0';
}

bool value_is_large_integer(struct span text)
{
    static const char max_safe[] = "9007199254740991";
    const size_t max_safe_len = sizeof(max_safe) - 1;
    if (text.len < max_safe_len || !value_is_integer(text))
        return false;
    struct span digits = span_skip(text, text.data[0] == '-');
    if (digits.len != max_safe_len)
        return digits.len > max_safe_len;
    return memcmp(digits.data, max_safe, max_safe_len) > 0;
}

bool value_read_literal_key(struct reader *in, struct span *text)
{
    static const char *const words[] = { "null", "true", "false" };
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (json_accept_word(in, words[i])) {
            *text = span_of(words[i]);
            return true;
        }
    }
    if (!json_read_number(in, text))
        return false;
    if (memchr(text->data, 'e', text->len) || memchr(text->data, 'E', text->len))
        return false;
    return value_is_integer(*text) || text->data[text->len - 1] != '0';
}

bool regexp_flags_valid(struct span flags)
{
    /* In the order that RegExp.prototype.flags lists them, which also rules out repeats. */
    size_t matched = 0;
    for (const char *flag = "dgimsuvy"; *flag; flag++)
        matched += matched < flags.len && flags.data[matched] == *flag;
    return matched == flags.len && !memmem(flags.data, flags.len, "uv", 2);
}
