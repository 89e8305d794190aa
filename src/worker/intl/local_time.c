/*
 * Date in the run's time zone. QuickJS asks localtime_r() for an offset in the same way whether it
 * has an instant or a time on the wall, and so is an hour out near each change of the clocks. Here
 * the methods that start from an instant are replaced, which leaves localtime_r() with the
 * constructor and Date.parse(), and with times on the wall alone. Those two are wrapped, since
 * QuickJS keeps only whole minutes of an offset, and older ones have seconds.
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
    { "FullYear", 3 }, { "Month", 2 },   { "Date", 1 },         { "Day", 0 },  { "Hours", 4 },
    { "Minutes", 3 },  { "Seconds", 2 }, { "Milliseconds", 1 }, { "Year", 1 },
};

/* NULL in UTC, which needs no ICU. */
static UCalendar *calendar;
static JSValue prototype, set_time, to_utc_string, original_parse;

/* What QuickJS dropped of the last offset that it asked for, until a wrapper has taken it. */
static int32_t dropped_ms;

static int32_t offset_ms(double ms, bool is_on_wall)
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
    return standard_ms + summer_ms;
}

struct tm *wrapped_localtime_r(const time_t *time, struct tm *out) __asm__("__wrap_localtime_r");

/* QuickJS reads only the offset. */
struct tm *wrapped_localtime_r(const time_t *time, struct tm *out)
{
    int32_t ms = offset_ms((double)*time * 1000, true);
    dropped_ms = ms % MINUTE_MS;
    *out = (struct tm){ .tm_gmtoff = 60L * (ms / MINUTE_MS) };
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
    auto_value JSValue wall = JS_NewDate(ctx, ms + offset_ms(ms, false));
    return JS_Call(ctx, method, wall, argc, argv);
}

static JSValue use_field(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                         int sets, JSValue *utc_method)
{
    JSValue result = call_on_wall(*utc_method, self, argc, argv);
    double ms;
    if (!sets || JS_IsException(result) || JS_ToFloat64(context, &ms, result) < 0)
        return result;
    JSValue time = JS_NewFloat64(context, ms - offset_ms(ms, true));
    return JS_Call(context, set_time, self, 1, &time);
}

/* getYear() and setYear(), which count from 1900. */
static JSValue use_short_year(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                              int sets, JSValue *utc_method)
{
    double year;
    if (!date_read(self, &year) || (sets && JS_ToFloat64(context, &year, argv[0]) < 0))
        return JS_EXCEPTION;
    JSValue full = JS_NewFloat64(context, year > -1 && year < 100 ? 1900 + trunc(year) : year);
    JSValue result = use_field(context, self, sets, &full, sets, utc_method);
    if (sets || JS_IsException(result) || JS_ToFloat64(context, &year, result) < 0)
        return result;
    return JS_NewFloat64(context, year - 1900);
}

static JSValue get_offset(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    double ms;
    if (!date_read(self, &ms))
        return JS_EXCEPTION;
    return isnan(ms) ? JS_NewFloat64(context, ms)
                     : JS_NewInt32(context, -offset_ms(ms, false) / MINUTE_MS);
}

static void add_zone(struct buf *out, double ms)
{
    int32_t minutes = offset_ms(ms, false) / MINUTE_MS;
    buf_printf(out, " GMT%c%02d%02d (", minutes < 0 ? '-' : '+', abs(minutes) / 60,
               abs(minutes) % 60);
    if (calendar) {
        UErrorCode status = U_ZERO_ERROR;
        struct icu_text name;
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
    return string_of_buf(&out);
}

static JSValue add_dropped(JSValueConst time)
{
    double ms;
    JS_ToFloat64(ctx, &ms, time);
    ms -= dropped_ms;
    dropped_ms = 0;
    return JS_NewFloat64(ctx, ms);
}

static JSValue parse(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    JSValue time = JS_Call(context, original_parse, self, argc, argv);
    return JS_IsException(time) ? time : add_dropped(time);
}

static JSValue construct(JSContext *context, JSValueConst target, int argc, JSValueConst *argv)
{
    bool is_call = JS_IsUndefined(target);
    auto_value JSValue date = JS_CallConstructor2(
        context, intrinsics[DATE], is_call ? intrinsics[DATE] : target, is_call ? 0 : argc, argv);
    if (is_call && !JS_IsException(date))
        return to_string(context, date, 0, NULL, HAS_DATE | HAS_TIME);
    if (dropped_ms) {
        JSValue time = add_dropped(
            JS_IsException(date) ? JS_NAN : intrinsic_call(DATE_GET_TIME, date, 0, NULL));
        if (!JS_IsException(date) && JS_IsException(JS_Call(context, set_time, date, 1, &time)))
            return JS_EXCEPTION;
    }
    return take_value(&date);
}

static void replace(const char *verb, const char *field, int parameter_count)
{
    char name[32];
    bool is_short_year = strcmp(field, "Year") == 0;
    snprintf(name, sizeof(name), "%sUTC%s", verb, is_short_year ? "FullYear" : field);
    auto_value JSValue utc_method = JS_GetPropertyStr(ctx, prototype, name);
    snprintf(name, sizeof(name), "%s%s", verb, field);
    JSValue method = JS_NewCFunctionData(ctx, is_short_year ? use_short_year : use_field,
                                         parameter_count, parameter_count > 0, 1, &utc_method);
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
    auto_value JSValue date = JS_GetPropertyStr(ctx, prototype, "constructor");
    original_parse = JS_GetPropertyStr(ctx, date, "parse");
    define_hidden(date, "parse", JS_NewCFunction(ctx, parse, "parse", 1));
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

    auto_value JSValue wrapper =
        JS_NewCFunction2(ctx, construct, "Date", 0, JS_CFUNC_constructor_or_func, 0);
    auto_value JSValue take_over =
        engine_evaluate("(to) => { Date = Date.prototype.constructor ="
                        "Object.defineProperties(to, Object.getOwnPropertyDescriptors(Date)) }");
    require(!JS_IsException(JS_Call(ctx, take_over, JS_UNDEFINED, 1, &wrapper)));
}
