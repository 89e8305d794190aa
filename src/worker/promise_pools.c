/*
 * Recognises a script's promise pool, which limits its concurrency with `await
 * Promise.race(running)`. Such a race waits for a free place, and gives up on no call.
 */
#include "worker/races.h"

static JSValue promise_constructor, engine_race, engine_all_settled, last_raced;

/* A true race gets an array that was made for it alone. */
static bool is_pool(JSValueConst contestants)
{
    if (!JS_IsObject(contestants))
        return false;
    bool is_raced_again = JS_IsArray(ctx, contestants) && JS_StrictEq(ctx, contestants, last_raced);
    JS_FreeValue(ctx, last_raced);
    last_raced = JS_DupValue(ctx, contestants);
    return is_raced_again || object_kind(contestants) == OBJECT_SET;
}

static JSValue race(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    JSValue result = JS_Call(context, engine_race, self, 1, argv);
    if (has_old_ledger || JS_IsException(result) || !is_pool(argv[0]))
        return result;

    /* With this waiting for them too, races.c finds that all its members are still wanted. */
    auto_value JSValue all = JS_Call(context, engine_all_settled, promise_constructor, 1, argv);
    if (JS_IsException(all))
        discard_exception();
    return result;
}

void promise_pools_install(void)
{
    promise_constructor = engine_evaluate("Promise");
    engine_race = engine_evaluate("Promise.race");
    engine_all_settled = engine_evaluate("Promise.allSettled");
    last_raced = JS_UNDEFINED;
    define_hidden(promise_constructor, "race", JS_NewCFunction(ctx, race, "race", 1));
}
