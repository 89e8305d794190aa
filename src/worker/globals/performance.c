/* The `performance` global: now() and timeOrigin. */
#include "worker/clock.h"
#include "worker/globals/installers.h"

static uint64_t origin_ms;

/* It is Date's clock, so it tells a script nothing more. */
static JSValue now(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    return JS_NewInt64(context, (int64_t)(clock_read_us() / 1000 - origin_ms));
}

static JSValue get_origin(JSContext *context, JSValueConst self)
{
    return JS_NewInt64(context, (int64_t)origin_ms);
}

void performance_start(void)
{
    origin_ms = clock_wall_us() / 1000;
}

void performance_install(void)
{
    static const JSCFunctionListEntry members[] = {
        JS_CFUNC_DEF("now", 0, now),
        JS_CGETSET_DEF("timeOrigin", get_origin, NULL),
        TAG_DEF("Performance"),
    };
    JSValue performance = JS_NewObject(ctx);
    JS_SetPropertyFunctionList(ctx, performance, members, ARRAY_LEN(members));
    define_global("performance", performance);
}
