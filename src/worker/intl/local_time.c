/*
 * Date in the run's time zone. QuickJS asks localtime_r() for an offset in the same way whether it
 * has an instant or a time on the wall, and so is an hour out near each change of the clocks. Here
 * the methods that start from an instant are replaced, which leaves localtime_r() with the
 * constructor and Date.parse(), and with times on the wall alone.
 */
#include "base/text.h"
#include "worker/channel.h"
#include "worker/intl/intl.h"
#include "worker/intl/zone.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

enum {
    MINUTE_MS = 60000,
    HAS_DATE = 1,
    HAS_TIME = 2
};

static const struct {
    const char *name;
    int setter_parameter_count;
} fields[] = {
    { "FullYear", 3 }, { "Month", 2 },   { "Date", 1 },    { "Day", 0 },
    { "Hours", 4 },    { "Minutes", 3 }, { "Seconds", 2 }, { "Milliseconds", 1 },
};

/* NULL in UTC, which needs no ICU. */
static UCalendar *calendar;
static JSValue prototype, set_time, to_utc_string;

/* In whole minutes, since that is all that QuickJS keeps. */
static int32_t offset_minutes(double ms, bool is_on_wall)
{
    UErrorCode status = U_ZERO_ERROR;
    int32_t standard_ms = 0, summer_ms = 0;
    if (!calendar || isnan(ms))
        return 0;
    ucal_setMillis(calendar, ms, &status);
    if (is_on_wall) {
        ucal_getTimeZoneOffsetFromLocal(calendar, UCAL_TZ_LOCAL_FORMER, UCAL_TZ_LOCAL_FORMER,
                                        &standard_ms, &summer_ms, &status);
    } else {
        standard_ms = ucal_get(calendar, UCAL_ZONE_OFFSET, &status);
        summer_ms = ucal_get(calendar, UCAL_DST_OFFSET, &status);
    }
    return (standard_ms + summer_ms) / MINUTE_MS;
}

struct tm *wrapped_localtime_r(const time_t *time, struct tm *out) __asm__("__wrap_localtime_r");

/* QuickJS reads only the offset. */
struct tm *wrapped_localtime_r(const time_t *time, struct tm *out)
{
    *out = (struct tm){ .tm_gmtoff = 60L * offset_minutes((double)*time * 1000, true) };
    return out;
}

bool date_read(JSValueConst date, double *ms)
{
    JSValue time = intrinsic_call(DATE_GET_TIME, date, 0, NULL);
    return !JS_IsException(time) && JS_ToFloat64(ctx, ms, time) == 0;
}

/* Calls a UTC method on a date whose fields in UTC are those of this one on the wall. */
static JSValue call_on_wall(JSValueConst method, JSValueConst date, int argc, JSValueConst *argv)
{
    double ms;
    if (!date_read(date, &ms))
        return JS_EXCEPTION;
    auto_value JSValue wall = JS_NewDate(ctx, ms + (double)offset_minutes(ms, false) * MINUTE_MS);
    return JS_Call(ctx, method, wall, argc, argv);
}

static JSValue use_field(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                         int sets, JSValue *utc_method)
{
    JSValue result = call_on_wall(*utc_method, self, argc, argv);
    double ms;
    if (!sets || JS_IsException(result) || JS_ToFloat64(context, &ms, result) < 0)
        return result;
    JSValue time = JS_NewFloat64(context, ms - (double)offset_minutes(ms, true) * MINUTE_MS);
    return JS_Call(context, set_time, self, 1, &time);
}

static JSValue get_offset(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    double ms;
    if (!date_read(self, &ms))
        return JS_EXCEPTION;
    return isnan(ms) ? JS_NewFloat64(context, ms)
                     : JS_NewInt32(context, -offset_minutes(ms, false));
}

static void add_zone(struct buf *out, double ms)
{
    int32_t minutes = offset_minutes(ms, false);
    buf_printf(out, " GMT%c%02d%02d (", minutes < 0 ? '-' : '+', abs(minutes) / 60,
               abs(minutes) % 60);
    if (calendar) {
        UErrorCode status = U_ZERO_ERROR;
        struct short_text name;
        name.len = ucal_getTimeZoneDisplayName(
            calendar, ucal_inDaylightTime(calendar, &status) ? UCAL_DST : UCAL_STANDARD, "en_US",
            name.data, SHORT_TEXT_UNITS, &status);
        for (int32_t at = 0; U_SUCCESS(status) && at < name.len; at++)
            utf8_add(out, name.data[at]);
    }
    buf_add_str(out, calendar ? ")" : "Coordinated Universal Time)");
}

static JSValue to_string(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                         int parts)
{
    double ms;
    if (!date_read(self, &ms))
        return JS_EXCEPTION;
    auto_value JSValue wall = call_on_wall(to_utc_string, self, 0, NULL);
    auto_text struct span text = JS_IsException(wall) ? (struct span){ 0 } : text_of(wall);
    char weekday[4], day[3], month[4], year[8], time[9];
    if (!text.data ||
        sscanf(text.data, "%3s, %2s %3s %7s %8s", weekday, day, month, year, time) != 5)
        return take_value(&wall);
    auto_buf struct buf out = { 0 };
    if (parts & HAS_DATE)
        buf_printf(&out, "%s %s %s %s", weekday, month, day, year);
    if (parts & HAS_TIME) {
        buf_printf(&out, "%s%s", out.len ? " " : "", time);
        add_zone(&out, ms);
    }
    require_memory(!out.failed);
    return string_of(buf_span(&out));
}

static void replace(const char *verb, const char *field, int parameter_count)
{
    char name[32];
    snprintf(name, sizeof(name), "%sUTC%s", verb, field);
    auto_value JSValue utc_method = JS_GetPropertyStr(ctx, prototype, name);
    snprintf(name, sizeof(name), "%s%s", verb, field);
    JSValue method =
        JS_NewCFunctionData(ctx, use_field, parameter_count, parameter_count > 0, 1, &utc_method);
    JS_DefinePropertyValueStr(ctx, method, "name", JS_NewString(ctx, name), JS_PROP_CONFIGURABLE);
    define_hidden(prototype, name, method);
}

bool local_time_enter(struct span zone_name)
{
    UErrorCode status = U_ZERO_ERROR;
    if (!zone_find(zone_name, &default_zone))
        return false;
    if (strcmp(default_zone.name, "UTC") == 0)
        return true;
    calendar = zone_open_calendar(&default_zone, "en_US", &status);
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        replace("get", fields[i].name, 0);
        if (fields[i].setter_parameter_count)
            replace("set", fields[i].name, fields[i].setter_parameter_count);
    }
    define_hidden(prototype, "getTimezoneOffset",
                  JS_NewCFunction(ctx, get_offset, "getTimezoneOffset", 0));
    return U_SUCCESS(status);
}

void local_time_install(void)
{
    static const JSCFunctionListEntry methods[] = {
        JS_CFUNC_MAGIC_DEF("toString", 0, to_string, HAS_DATE | HAS_TIME),
        JS_CFUNC_MAGIC_DEF("toDateString", 0, to_string, HAS_DATE),
        JS_CFUNC_MAGIC_DEF("toTimeString", 0, to_string, HAS_TIME),
    };
    prototype = engine_evaluate("Date.prototype");
    set_time = JS_GetPropertyStr(ctx, prototype, "setTime");
    to_utc_string = JS_GetPropertyStr(ctx, prototype, "toUTCString");
    methods_replace(prototype, methods, ARRAY_LEN(methods));
}
