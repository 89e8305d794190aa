#include "worker/intl/tag.h"

#include "base/text.h"
#include "worker/intl/icu.h"

#include <unicode/uloc.h>

bool subtag_is(struct span subtag, unsigned kinds, size_t min, size_t max)
{
    for (size_t i = 0; i < subtag.len; i++) {
        char c = ascii_lower(subtag.data[i]);
        bool is_letter = c >= 'a' && c <= 'z', is_digit = c >= '0' && c <= '9';
        if (!(is_letter && (kinds & LETTERS)) && !(is_digit && (kinds & DIGITS)))
            return false;
    }
    return subtag.len >= min && subtag.len <= max;
}

static struct span next_subtag(struct span *rest)
{
    struct span subtag;
    span_cut(rest, '-', &subtag);
    return subtag;
}

/* ICU checks the rest, but also takes BCP 47's extended languages and irregular tags. */
static bool begins_well(struct span rest)
{
    struct span subtag = next_subtag(&rest);
    if (!subtag_is(subtag, LETTERS, 2, 8) || subtag.len == 4)
        return false;
    if (subtag_is(subtag = next_subtag(&rest), LETTERS, 4, 4))
        subtag = next_subtag(&rest);
    if (subtag_is(subtag, LETTERS, 2, 2) || subtag_is(subtag, DIGITS, 3, 3))
        subtag = next_subtag(&rest);
    for (; subtag.len > 1; subtag = next_subtag(&rest))
        if (subtag.len < 4 ||
            (subtag.len == 4 && !subtag_is((struct span){ subtag.data, 1 }, DIGITS, 1, 1)))
            return false;
    return true;
}

bool tag_make_canonical(struct span given, char out[TAG_SIZE])
{
    /* A program that formats many values gives the same tag each time. */
    static char last_given[TAG_SIZE], last_made[TAG_SIZE];
    char tag[TAG_SIZE] = "", id[4 * TAG_SIZE];
    if (given.len >= TAG_SIZE || !begins_well(given))
        return false;
    if (!span_is(given, last_given)) {
        UErrorCode status = U_ZERO_ERROR;
        int32_t parsed_len;
        memcpy(tag, given.data, given.len);
        icu_start();
        uloc_forLanguageTag(tag, id, sizeof(id) - 1, &parsed_len, &status);
        id[sizeof(id) - 1] = '\0';
        int32_t len = uloc_toLanguageTag(id, out, TAG_SIZE, true, &status);
        if (U_FAILURE(status) || (size_t)parsed_len != given.len || len >= TAG_SIZE ||
            !aliases_replace(out))
            return false;
        memcpy(last_given, tag, TAG_SIZE);
        memcpy(last_made, out, strlen(out) + 1);
    }
    memcpy(out, last_made, TAG_SIZE);
    return true;
}

size_t tag_base_len(const char *tag)
{
    struct span rest = span_of(tag);
    for (struct span subtag; (subtag = next_subtag(&rest)).len;)
        if (subtag.len == 1 && subtag.data > tag)
            return (size_t)(subtag.data - tag) - 1;
    return strlen(tag);
}

struct span tag_keyword(const char *tag, const char *key)
{
    struct span rest = span_of(tag + tag_base_len(tag)), subtag;
    char extension = '\0';
    next_subtag(&rest);
    while ((subtag = next_subtag(&rest)).len && extension != 'x') {
        if (subtag.len == 1)
            extension = subtag.data[0];
        if (extension != 'u' || !span_is(subtag, key))
            continue;
        struct span value = { rest.data, 0 };
        while ((subtag = next_subtag(&rest)).len > 2)
            value.len = (size_t)(subtag.data - value.data) + subtag.len;
        return value.len ? value : span_of("true");
    }
    return span_of("");
}

/* `seen` has a property for each tag so far. */
static bool add_tag(JSValueConst tags, JSValueConst seen, JSValueConst value)
{
    char tag[TAG_SIZE];
    if (!JS_IsString(value) && !JS_IsObject(value))
        return JS_ThrowTypeError(ctx, "a locale must be a string"), false;
    auto_text struct span text = text_of(value);
    if (!text.data)
        return false;
    if (!tag_make_canonical(text, tag)) {
        JS_ThrowRangeError(ctx, "Incorrect locale information provided: \"%.*s\" is not like en-US",
                           SPAN_ARGS(utf8_cut(text, 80)));
        return false;
    }
    if (JS_IsUndefined(JS_GetPropertyStr(ctx, seen, tag))) {
        define_plain(seen, tag, JS_TRUE);
        array_push(tags, JS_NewString(ctx, tag));
    }
    return true;
}

JSValue tags_read(JSValueConst locales)
{
    auto_value JSValue tags = JS_NewArray(ctx);
    auto_value JSValue seen = JS_NewObjectProto(ctx, JS_NULL);
    uint32_t count = 0;
    if (JS_IsString(locales) ? !add_tag(tags, seen, locales)
                             : !JS_IsUndefined(locales) && !length_read(locales, &count))
        return JS_EXCEPTION;
    for (uint32_t i = 0; i < count; i++) {
        auto_atom JSAtom index = JS_NewAtomUInt32(ctx, i);
        int has = JS_IsObject(locales) ? JS_HasProperty(ctx, locales, index) : 0;
        auto_value JSValue value = has > 0 ? JS_GetProperty(ctx, locales, index) : JS_UNDEFINED;
        if (has < 0 || JS_IsException(value) || (has && !add_tag(tags, seen, value)))
            return JS_EXCEPTION;
    }
    return take_value(&tags);
}
