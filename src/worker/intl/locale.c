#include "worker/intl/locale.h"

#include "base/text.h"
#include "worker/channel.h"
#include "worker/intl/icu.h"

#include <stdio.h>
#include <unicode/ucal.h>
#include <unicode/ucol.h>
#include <unicode/unumsys.h>

static const struct {
    const char *key, *option;
    const char *values; /* NULL if ICU has the list. */
} keywords[KEYWORD_COUNT] = {
    [CALENDAR] = { "ca", "calendar" },
    [COLLATION] = { "co", "collation" },
    [HOUR_CYCLE] = { "hc", "hourCycle", "h11 h12 h23 h24" },
    [CASE_FIRST] = { "kf", "caseFirst", "upper lower false" },
    [NUMERIC] = { "kn", "numeric", "true false" },
    [NUMBERING_SYSTEM] = { "nu", "numberingSystem" },
};

static struct locale default_locale = { "en-US" };

static bool is_in_data(struct span base)
{
    /* The names of ICU's locales, spelt with hyphens, between spaces. */
    static struct buf names;
    if (!names.len) {
        icu_start();
        auto_enumeration UEnumeration *list = uloc_openAvailableByType(
            ULOC_AVAILABLE_WITH_LEGACY_ALIASES, &(UErrorCode){ U_ZERO_ERROR });
        buf_add_char(&names, ' ');
        for (const char *name; (name = enumeration_next(list)); buf_add_char(&names, ' '))
            for (; *name; name++)
                buf_add_char(&names, (char)(*name == '_' ? '-' : *name));
        require_memory(!names.failed);
    }
    char needle[BASE_SIZE + 2];
    return base.len < BASE_SIZE &&
           memmem(names.data, names.len, needle,
                  (size_t)snprintf(needle, sizeof(needle), " %.*s ", SPAN_ARGS(base)));
}

static bool look_up(const char *tag, struct locale *out)
{
    struct span base = { tag, tag_base_len(tag) };
    while (!is_in_data(base)) {
        const char *hyphen = memrchr(tag, '-', base.len);
        if (!hyphen)
            return false;
        base.len = (size_t)(hyphen - tag);
    }
    *out = (struct locale){ 0 };
    memcpy(out->base, base.data, base.len);
    for (size_t i = 0; i < KEYWORD_COUNT; i++) {
        struct span value = tag_keyword(tag, keywords[i].key);
        memcpy(out->in_tag[i], value.data, value.len < KEYWORD_SIZE ? value.len : 0);
    }
    return true;
}

bool locale_is_available(const char *tag)
{
    return look_up(tag, &(struct locale){ 0 });
}

bool locale_enter(struct span given)
{
    char tag[TAG_SIZE];
    return tag_make_canonical(given, tag) && look_up(tag, &default_locale);
}

bool locale_choose(JSValueConst locales, struct locale *out)
{
    *out = default_locale;
    if (JS_IsUndefined(locales))
        return true;
    auto_value JSValue tags = tags_read(locales);
    uint32_t count;
    if (JS_IsException(tags) || !length_read(tags, &count))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        auto_value JSValue tag = JS_GetPropertyUint32(ctx, tags, i);
        auto_text struct span text = text_of(tag);
        if (look_up(text.data, out))
            break;
    }
    return true;
}

void locale_read_matcher(struct intl_options *options)
{
    static const struct choice matchers[] = { { "lookup" }, { "best fit" }, { 0 } };
    option_choice(options, "localeMatcher", matchers, NULL);
}

static void throw_unsupported(enum keyword keyword, struct span value)
{
    JS_ThrowRangeError(ctx, "%s \"%.*s\" is not supported%s", keywords[keyword].option,
                       SPAN_ARGS(utf8_cut(value, 80)),
                       keyword == COLLATION ? " for this locale" : "");
}

void locale_read_keyword(struct locale *locale, enum keyword keyword, struct intl_options *options)
{
    auto_text struct span text = option_text(options, keywords[keyword].option);
    char lower[KEYWORD_SIZE] = "";
    if (!text.data)
        return;
    bool is_valid = text.len < KEYWORD_SIZE;
    struct span rest = text, subtag;
    for (bool has_more = true; has_more && is_valid;) {
        has_more = span_cut(&rest, '-', &subtag);
        is_valid = subtag_is(subtag, LETTERS | DIGITS, 3, 8);
    }
    if (!is_valid) {
        throw_unsupported(keyword, text);
        options->failed = true;
        return;
    }
    for (size_t i = 0; i < text.len; i++)
        lower[i] = ascii_lower(text.data[i]);
    icu_start();
    snprintf(locale->in_options[keyword], KEYWORD_SIZE, "%s",
             uloc_toUnicodeLocaleType(keywords[keyword].key, lower) ?: lower);
}

static bool has_ten_digits(const char *name)
{
    UNumberingSystem *system = unumsys_openByName(name, &(UErrorCode){ U_ZERO_ERROR });
    bool has = system && !unumsys_isAlgorithmic(system);
    unumsys_close(system);
    return has;
}

static UEnumeration *open_values(const char *base, enum keyword keyword)
{
    UErrorCode status = U_ZERO_ERROR;
    if (keyword == CALENDAR)
        return ucal_getKeywordValuesForLocale("calendar", "und", false, &status);
    if (keyword == NUMBERING_SYSTEM)
        return unumsys_openAvailableNames(&status);
    if (base)
        return ucol_getKeywordValuesForLocale("collation", base, false, &status);
    return ucol_getKeywordValues("collation", &status);
}

void locale_list_values(const char *base, enum keyword keyword, struct buf *out)
{
    icu_start();
    auto_enumeration UEnumeration *list = open_values(base, keyword);
    for (const char *name; (name = enumeration_next(list));)
        if (keyword == NUMBERING_SYSTEM ? has_ten_digits(name)
                                        : !text_among(span_of(name), "standard search"))
            buf_printf(out, "%s ", uloc_toUnicodeLocaleType(keywords[keyword].key, name) ?: name);
    require_memory(!out->failed);
}

static bool is_supported(const struct locale *locale, enum keyword keyword, const char *value)
{
    auto_buf struct buf values = { 0 };
    if (keyword == NUMBERING_SYSTEM)
        return has_ten_digits(value);
    if (!keywords[keyword].values)
        locale_list_values(locale->base, keyword, &values);
    return text_among(span_of(value), keywords[keyword].values ?: buf_span(&values).data);
}

bool locale_settle(struct locale *locale, unsigned wanted)
{
    icu_start();
    for (enum keyword i = 0; i < KEYWORD_COUNT; i++) {
        char *in_tag = locale->in_tag[i], *in_options = locale->in_options[i];
        if (in_options[0] && !is_supported(locale, i, in_options))
            return throw_unsupported(i, span_of(in_options)), false;
        if (in_tag[0] && (!(wanted & 1U << i) || !is_supported(locale, i, in_tag) ||
                          (in_options[0] && strcmp(in_tag, in_options) != 0)))
            in_tag[0] = '\0';
    }
    return true;
}

const char *locale_keyword(const struct locale *locale, enum keyword keyword)
{
    return locale->in_options[keyword][0] ? locale->in_options[keyword] : locale->in_tag[keyword];
}

/* Even with every keyword, it is far from full. */
static void add_keyword(char tag[TAG_SIZE], enum keyword keyword, const char *value)
{
    size_t len = strlen(tag);
    bool is_bare = strcmp(value, "true") == 0;
    if (value[0])
        snprintf(tag + len, TAG_SIZE - len, "%s-%s%s%s", strstr(tag, "-u-") ? "" : "-u",
                 keywords[keyword].key, is_bare ? "" : "-", is_bare ? "" : value);
}

struct locale_id locale_id(const struct locale *locale)
{
    struct locale_id id = { "" };
    char tag[TAG_SIZE];
    memcpy(tag, locale->base, BASE_SIZE);
    for (enum keyword i = 0; i < KEYWORD_COUNT; i++)
        if (!keywords[i].values)
            add_keyword(tag, i, locale_keyword(locale, i));
    /* As in later releases, where only some countries keep the Arabic-Indic digits. */
    if (!*locale_keyword(locale, NUMBERING_SYSTEM) &&
        text_among(span_of(locale->base), "ar ar-001"))
        add_keyword(tag, NUMBERING_SYSTEM, "latn");
    uloc_forLanguageTag(tag, id.text, TAG_SIZE - 1, NULL, &(UErrorCode){ U_ZERO_ERROR });
    return id;
}

void locale_add_tag(const struct locale *locale, JSValueConst out)
{
    char tag[TAG_SIZE];
    memcpy(tag, locale->base, BASE_SIZE);
    for (enum keyword i = 0; i < KEYWORD_COUNT; i++)
        add_keyword(tag, i, locale->in_tag[i]);
    resolved_add_text(out, "locale", tag);
}

void locale_add_numbering_system(const struct locale *locale, JSValueConst out)
{
    UNumberingSystem *system = unumsys_open(locale_id(locale).text, &(UErrorCode){ U_ZERO_ERROR });
    resolved_add_text(out, "numberingSystem", system ? unumsys_getName(system) : NULL);
    unumsys_close(system);
}
