/* Intl.Collator. */
#include "worker/intl/service.h"

#include <stdio.h>
#include <unicode/ucol.h>

struct collator {
    struct intl_service service;
    const struct choice *usage, *sensitivity;
    int ignores_punctuation;
    UCollator *icu;
};

static const struct choice usages[] = { { "sort" }, { "search" }, { 0 } };
static const struct choice case_orders[] = { { "false", .value = UCOL_OFF },
                                             { "upper", .value = UCOL_UPPER_FIRST },
                                             { "lower", .value = UCOL_LOWER_FIRST },
                                             { 0 } };
static const struct choice sensitivities[] = { { "variant", .value = UCOL_TERTIARY },
                                               { "base", .value = UCOL_PRIMARY },
                                               { "accent", .value = UCOL_SECONDARY },
                                               { "case", .value = UCOL_PRIMARY },
                                               { 0 } };

static void read_settings(struct intl_service *service, struct intl_options *options, int purpose)
{
    struct collator *it = (struct collator *)service;
    struct locale *locale = &service->locale;
    it->usage = option_choice(options, "usage", usages, usages);
    locale_read_matcher(options);
    locale_read_keyword(locale, COLLATION, options);
    /* resolvedOptions() gives "default" for no collation, so that is accepted here. */
    if (strcmp(locale->in_options[COLLATION], "default") == 0)
        memset(locale->in_options[COLLATION], 0, KEYWORD_SIZE);
    int numeric = option_flag(options, "numeric");
    if (numeric != UNSET)
        snprintf(locale->in_options[NUMERIC], KEYWORD_SIZE, "%s", numeric ? "true" : "false");
    const struct choice *order = option_choice(options, "caseFirst", case_orders, NULL);
    if (order)
        snprintf(locale->in_options[CASE_FIRST], KEYWORD_SIZE, "%s", order->name);
    it->sensitivity = option_choice(options, "sensitivity", sensitivities, sensitivities);
    it->ignores_punctuation = option_flag(options, "ignorePunctuation");
}

static bool open_collator(struct intl_service *service, UErrorCode *status)
{
    struct collator *it = (struct collator *)service;
    struct locale *locale = &service->locale;
    bool is_search = choice_is(it->usage, "search");
    if (is_search && locale->in_options[COLLATION][0])
        return JS_ThrowRangeError(ctx, "collation is not supported with the usage \"search\""),
               false;
    if (is_search)
        locale->in_tag[COLLATION][0] = '\0';
    struct locale_id id = locale_id(locale);
    if (is_search)
        uloc_setKeywordValue("collation", "search", id.text, sizeof(id.text), status);
    if (!(it->icu = ucol_open(id.text, status)))
        return true;

    const struct choice *order =
        choice_named(case_orders, span_of(locale_keyword(locale, CASE_FIRST)));
    if (order)
        ucol_setAttribute(it->icu, UCOL_CASE_FIRST, (UColAttributeValue)order->value, status);
    if (strcmp(locale_keyword(locale, NUMERIC), "true") == 0)
        ucol_setAttribute(it->icu, UCOL_NUMERIC_COLLATION, UCOL_ON, status);
    if (it->ignores_punctuation != UNSET)
        ucol_setAttribute(it->icu, UCOL_ALTERNATE_HANDLING,
                          it->ignores_punctuation ? UCOL_SHIFTED : UCOL_NON_IGNORABLE, status);
    if (choice_is(it->sensitivity, "case"))
        ucol_setAttribute(it->icu, UCOL_CASE_LEVEL, UCOL_ON, status);
    ucol_setAttribute(it->icu, UCOL_STRENGTH, (UColAttributeValue)it->sensitivity->value, status);
    ucol_setAttribute(it->icu, UCOL_NORMALIZATION_MODE, UCOL_ON, status);
    return true;
}

static void close_collator(struct intl_service *service)
{
    ucol_close(((struct collator *)service)->icu);
}

static bool has(const struct collator *it, UColAttribute attribute, int value)
{
    return ucol_getAttribute(it->icu, attribute, &(UErrorCode){ U_ZERO_ERROR }) == value;
}

static void describe(const struct intl_service *service, JSValueConst out)
{
    const struct collator *it = (const struct collator *)service;
    const char *collation = locale_keyword(&service->locale, COLLATION);
    resolved_add_choice(out, "usage", it->usage);
    resolved_add_choice(out, "sensitivity", it->sensitivity);
    define_plain(out, "ignorePunctuation",
                 JS_NewBool(ctx, has(it, UCOL_ALTERNATE_HANDLING, UCOL_SHIFTED)));
    resolved_add_text(out, "collation", collation[0] ? collation : "default");
    define_plain(out, "numeric", JS_NewBool(ctx, has(it, UCOL_NUMERIC_COLLATION, UCOL_ON)));
    for (const struct choice *order = case_orders; order->name; order++)
        if (has(it, UCOL_CASE_FIRST, order->value))
            resolved_add_choice(out, "caseFirst", order);
}

static JSValue compare(struct intl_service *service, JSValueConst *argv)
{
    auto_wide struct wide left = wide_of(argv[0]);
    auto_wide struct wide right = left.data ? wide_of(argv[1]) : left;
    if (!right.data)
        return JS_EXCEPTION;
    return JS_NewInt32(ctx, ucol_strcoll(((struct collator *)service)->icu, left.data, left.len,
                                         right.data, right.len));
}

static const JSCFunctionListEntry methods[] = { TAG_DEF("Intl.Collator") };

const struct service_type collator_type = {
    "Collator",
    sizeof(struct collator),
    .keywords = 1U << COLLATION | 1U << CASE_FIRST | 1U << NUMERIC,
    .is_callable = true,
    .takes_primitives = true,
    .read = read_settings,
    .open = open_collator,
    .close = close_collator,
    .describe = describe,
    .bound_name = "compare",
    .bound_parameter_count = 2,
    .bound = compare,
    SERVICE_METHODS(methods),
};
