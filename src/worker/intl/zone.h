/* Finds a time zone by its IANA name or its offset. */
#pragma once

#include "worker/intl/icu.h"

#include <unicode/ucal.h>

struct zone {
    char name[48]; /* Canonical, or an offset such as "+05:30". */
};

/* The run's time zone. */
extern struct zone default_zone;

/* An IANA name in any case, or an offset. False, without throwing, for anything else. */
bool zone_find(struct span given, struct zone *out);

void zone_spell_for_icu(const struct zone *zone, struct icu_text *out);

/* Gregorian also before 1582, as Date is. */
UCalendar *zone_open_calendar(const struct zone *zone, const char *locale_id, UErrorCode *status);
