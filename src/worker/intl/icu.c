/*
 * ICU is linked with its data, and the filter kills a worker that looks for any other. So each way
 * in which ICU would ask the system is answered here: its files, its clock and its defaults.
 */
#include "worker/intl/icu.h"

#include "base/text.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/heap.h"

#include <errno.h>
#include <sys/stat.h>
#include <unicode/putil.h>
#include <unicode/ucal.h>
#include <unicode/uclean.h>
#include <unicode/udata.h>
#include <unicode/ustring.h>

UDate wrapped_utc_time(void) __asm__("__wrap_uprv_getUTCtime_" U_ICU_VERSION_SHORT);
int wrapped_stat(const char *path, struct stat *out) __asm__("__wrap_stat");
void *wrapped_dlopen(const char *path, int flags) __asm__("__wrap_dlopen");

/* A script's own readings move its clock. How often ICU looks must not. */
UDate wrapped_utc_time(void)
{
    return (double)clock_wall_us() / 1000;
}

/* When a resource is missing, ICU looks once for a larger package, even with UDATA_NO_FILES. */
int wrapped_stat(const char *path, struct stat *out)
{
    errno = ENOENT;
    return -1;
}

/* For plug-ins, which it is never asked to load. */
void *wrapped_dlopen(const char *path, int flags)
{
    return NULL;
}

static void *allocate(const void *unused, size_t size)
{
    return heap_resize(NULL, size);
}

static void *resize(const void *unused, void *block, size_t size)
{
    return heap_resize(block, size);
}

static void release(const void *unused, void *block)
{
    heap_free(block);
}

/* It also takes ICU's first lock, whose setting up makes a system call. */
void icu_prepare(void)
{
    UErrorCode status = U_ZERO_ERROR;
    u_setMemoryFunctions(NULL, allocate, resize, release, &status);
    udata_setFileAccess(UDATA_NO_FILES, &status);
    u_setTimeZoneFilesDirectory("", &status);
    require(U_SUCCESS(status));
}

/* No script sees these two: each service is given the run's own. */
void icu_start(void)
{
    static bool has_started;
    if (has_started)
        return;
    has_started = true;
    UErrorCode status = U_ZERO_ERROR;
    uloc_setDefault("en_US", &status);
    ucal_setDefaultTimeZone(u"UTC", &status);
    require(U_SUCCESS(status));
}

bool icu_check(UErrorCode status)
{
    if (U_FAILURE(status))
        JS_ThrowRangeError(ctx, "Intl does not support this (%s)", u_errorName(status));
    return U_SUCCESS(status);
}

struct wide wide_of(JSValueConst value)
{
    /* In CESU-8, which spells each unit by itself, so that lone surrogates survive. */
    auto_text struct span text = { 0 };
    if (!(text.data = JS_ToCStringLen2(ctx, &text.len, value, true)))
        return (struct wide){ 0 };
    require_memory(text.len < INT32_MAX);
    struct wide wide = { js_malloc(ctx, (text.len + 1) * sizeof(UChar)), 0 };
    u_strFromJavaModifiedUTF8WithSub(wide.data, (int32_t)text.len + 1, &wide.len, text.data,
                                     (int32_t)text.len, REPLACEMENT_CHARACTER, NULL,
                                     &(UErrorCode){ U_ZERO_ERROR });
    return wide;
}

void icu_text_set(struct icu_text *out, const char *ascii)
{
    for (out->len = 0; ascii[out->len] && out->len < SHORT_TEXT_UNITS - 1; out->len++)
        out->data[out->len] = (uint8_t)ascii[out->len];
    out->data[out->len] = 0;
}

JSValue string_of_units(const UChar *units, int32_t len)
{
    auto_buf struct buf text = { 0 };
    for (int32_t at = 0; at < len; at++)
        utf8_add(&text, units[at]);
    return string_of_buf(&text);
}
