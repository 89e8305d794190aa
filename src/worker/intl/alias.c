/*
 * The old and the other names of languages, scripts and regions: en-UK is en-GB, and tl is fil.
 * ICU has CLDR's tables, but applies them only in its C++ interface.
 */
#include "base/text.h"
#include "worker/intl/tag.h"

#include <stdio.h>
#include <unicode/uloc.h>
#include <unicode/ures.h>

enum {
    PART_SIZE = 12,
    REPLACEMENT_SIZE = 128
};

struct parts {
    char language[PART_SIZE], script[PART_SIZE], region[PART_SIZE];
};

/* Fills in those that are empty, and returns the rest of the tag from its hyphen on. */
static const char *parts_read(struct parts *parts, const char *tag)
{
    char *const fields[] = { parts->language, parts->script, parts->region };
    for (size_t i = 0; i < ARRAY_LEN(fields) && *tag; i++) {
        const char *start = tag + (i > 0);
        struct span subtag = { start, strcspn(start, "-_") };
        if ((i == 1 && !subtag_is(subtag, LETTERS, 4, 4)) ||
            (i == 2 && !subtag_is(subtag, LETTERS, 2, 2) && !subtag_is(subtag, DIGITS, 3, 3)))
            continue;
        if (!fields[i][0])
            snprintf(fields[i], PART_SIZE, "%.*s", SPAN_ARGS(subtag));
        tag = start + subtag.len;
    }
    return tag;
}

static bool look_up(const char *table, const char *name, char out[REPLACEMENT_SIZE])
{
    UErrorCode status = U_ZERO_ERROR;
    int32_t len = REPLACEMENT_SIZE - 1;
    if (!name[0])
        return false;
    UResourceBundle *at = ures_openDirect(NULL, "metadata", &status);
    ures_getByKey(at, "alias", at, &status);
    ures_getByKey(at, table, at, &status);
    ures_getByKey(at, name, at, &status);
    ures_getUTF8StringByKey(at, "replacement", out, &len, true, &status);
    ures_close(at);
    return U_SUCCESS(status);
}

/* Of the countries that one has split into: the language's own, or else the first. */
static void choose_region(struct parts *parts, const char *regions)
{
    UErrorCode status = U_ZERO_ERROR;
    char id[2 * PART_SIZE], full[REPLACEMENT_SIZE] = "";
    struct parts likely = { "" };
    snprintf(id, sizeof(id), "%s_%s", parts->language, parts->script);
    uloc_addLikelySubtags(id, full, sizeof(full) - 1, &status);
    parts_read(&likely, full);
    const char *chosen = text_among(span_of(likely.region), regions) ? likely.region : regions;
    snprintf(parts->region, PART_SIZE, "%.*s", (int)strcspn(chosen, " "), chosen);
}

bool aliases_replace(char tag[TAG_SIZE])
{
    char found[REPLACEMENT_SIZE], pair[2 * PART_SIZE], made[TAG_SIZE];
    struct parts parts = { "" };
    const char *rest = parts_read(&parts, tag);
    snprintf(pair, sizeof(pair), "%s_%s", parts.language, parts.region);
    bool takes_region = look_up("language", pair, found);
    if (takes_region || look_up("language", parts.language, found)) {
        parts.language[0] = '\0';
        if (takes_region)
            parts.region[0] = '\0';
        parts_read(&parts, found);
    }
    if (look_up("script", parts.script, found))
        snprintf(parts.script, PART_SIZE, "%.4s", found);
    if (look_up("territory", parts.region, found))
        choose_region(&parts, found);
    int len =
        snprintf(made, sizeof(made), "%s%s%s%s%s%s", parts.language, parts.script[0] ? "-" : "",
                 parts.script, parts.region[0] ? "-" : "", parts.region, rest);
    snprintf(tag, TAG_SIZE, "%s", made);
    return len < TAG_SIZE;
}
