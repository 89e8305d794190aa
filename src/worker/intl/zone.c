#include "worker/intl/zone.h"

#include "base/text.h"

#include <stdio.h>
#include <unicode/ustring.h>

#define EARLIEST_MS (-8.64e15)

struct zone default_zone = { "UTC" };

/* ±HH, ±HHMM or ±HH:MM. */
static bool read_offset(struct span given, struct zone *out)
{
    uint64_t hours, minutes = 0;
    if ((given.len != 3 && given.len != 5 && (given.len != 6 || given.data[3] != ':')) ||
        !span_to_number((struct span){ given.data + 1, 2 }, 23, &hours) ||
        (given.len > 3 && !span_to_number(span_skip(given, given.len - 2), 59, &minutes)))
        return false;
    snprintf(out->name, sizeof(out->name), "%c%02u:%02u", hours || minutes ? given.data[0] : '+',
             (uint8_t)hours, (uint8_t)minutes);
    return true;
}

static bool read_name(const char *name, struct zone *out)
{
    UErrorCode status = U_ZERO_ERROR;
    struct icu_text given, canonical;
    UBool is_known = false;
    icu_text_set(&given, name);
    canonical.len = ucal_getCanonicalTimeZoneID(given.data, given.len, canonical.data,
                                                sizeof(out->name) - 1, &is_known, &status);
    if (U_FAILURE(status) || !is_known)
        return false;
    u_UCharsToChars(canonical.data, out->name, canonical.len);
    if (text_among(span_of(out->name), "Etc/UTC Etc/GMT GMT"))
        *out = (struct zone){ "UTC" };
    return strcmp(out->name, "Etc/Unknown") != 0;
}

bool zone_find(struct span given, struct zone *out)
{
    char name[sizeof(out->name)] = "";
    *out = (struct zone){ "" };
    if (span_starts(given, "+") || span_starts(given, "-"))
        return read_offset(given, out);
    if (given.len >= sizeof(name) || memchr(given.data, '\0', given.len))
        return false;
    memcpy(name, given.data, given.len);
    icu_start();
    if (read_name(name, out))
        return true;
    auto_enumeration UEnumeration *list = ucal_openTimeZones(&(UErrorCode){ U_ZERO_ERROR });
    for (const char *other; (other = enumeration_next(list));)
        if (span_is_caseless(given, other))
            return read_name(other, out);
    return false;
}

void zone_spell_for_icu(const struct zone *zone, struct icu_text *out)
{
    char id[sizeof(zone->name) + 3];
    snprintf(id, sizeof(id), "%s%s", strchr("+-", zone->name[0]) ? "GMT" : "", zone->name);
    icu_text_set(out, id);
}

UCalendar *zone_open_calendar(const struct zone *zone, const char *locale_id, UErrorCode *status)
{
    struct icu_text id;
    zone_spell_for_icu(zone, &id);
    icu_start();
    UCalendar *calendar = ucal_open(id.data, id.len, locale_id, UCAL_DEFAULT, status);
    /* Any other calendar refuses this. */
    if (calendar)
        ucal_setGregorianChange(calendar, EARLIEST_MS, &(UErrorCode){ U_ZERO_ERROR });
    return calendar;
}
