#include "worker/intl/intl.h"

#include "base/text.h"
#include "worker/channel.h"
#include "worker/intl/service.h"

#include <unicode/ucal.h>
#include <unicode/ucurr.h>

static JSValue get_canonical_locales(JSContext *context, JSValueConst self, int argc,
                                     JSValueConst *argv)
{
    return tags_read(argv[0]);
}

static void add_all(struct buf *out, UEnumeration *opened)
{
    auto_enumeration UEnumeration *list = opened;
    for (const char *name; (name = enumeration_next(list));)
        buf_printf(out, "%s ", name);
}

/* By the engine, because glibc's qsort() makes a system call. */
static JSValue sorted_array(struct span words)
{
    auto_value JSValue array = JS_NewArray(ctx);
    for (struct span name; span_cut(&words, ' ', &name);)
        if (!text_among(name, words.data))
            array_push(array, string_of(name));
    return method_call(array, "sort", 0, NULL);
}

static JSValue supported_values_of(JSContext *context, JSValueConst self, int argc,
                                   JSValueConst *argv)
{
    UErrorCode status = U_ZERO_ERROR;
    auto_text struct span key = text_of(argv[0]);
    auto_buf struct buf names = { 0 };
    if (!key.data)
        return JS_EXCEPTION;
    icu_start();
    if (span_is(key, "calendar"))
        locale_list_values(NULL, CALENDAR, &names);
    else if (span_is(key, "collation"))
        locale_list_values(NULL, COLLATION, &names);
    else if (span_is(key, "numberingSystem"))
        locale_list_values(NULL, NUMBERING_SYSTEM, &names);
    else if (span_is(key, "currency"))
        add_all(&names, ucurr_openISOCurrencies(UCURR_COMMON, &status));
    else if (span_is(key, "timeZone"))
        /* The zones that are some country's, without their aliases. */
        add_all(&names, ucal_openTimeZoneIDEnumeration(UCAL_ZONE_TYPE_CANONICAL_LOCATION, NULL,
                                                       NULL, &status));
    else if (span_is(key, "unit"))
        buf_printf(&names, "%s ", number_units);
    else
        return JS_ThrowRangeError(context, "the key is one of calendar, collation, currency, "
                                           "numberingSystem, timeZone and unit");
    require_memory(!names.failed);
    return sorted_array(buf_span(&names));
}

void intl_install(void)
{
    static const JSCFunctionListEntry functions[] = {
        JS_CFUNC_DEF("getCanonicalLocales", 1, get_canonical_locales),
        JS_CFUNC_DEF("supportedValuesOf", 1, supported_values_of),
        TAG_DEF("Intl"),
    };
    icu_prepare();
    JSValue intl = JS_NewObject(ctx);
    JS_SetPropertyFunctionList(ctx, intl, functions, ARRAY_LEN(functions));
    services_install(intl);
    define_global("Intl", intl);
    segments_install();
    to_locale_install();
    local_time_install();
}

bool intl_set_defaults(struct span locale, struct span time_zone)
{
    if (locale.len && !locale_enter(locale))
        JS_ThrowRangeError(ctx, "The run's locale, \"%.*s\", is unknown. Give one like en-GB.",
                           SPAN_ARGS(locale));
    else if (time_zone.len && !local_time_enter(time_zone))
        JS_ThrowRangeError(ctx,
                           "The run's time zone, \"%.*s\", is unknown. Give one like Europe/Paris.",
                           SPAN_ARGS(time_zone));
    else
        return true;
    return false;
}
