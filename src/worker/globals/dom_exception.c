/* An Error inside, unlike core-js's, so that it has a stack and can cross to the host. */
#include "worker/globals/installers.h"

/* The numbers of the names that Cordon's own globals use. Any other has zero. */
static const struct {
    const char *name;
    int code;
} codes[] = {
    { "InvalidCharacterError", 5 }, { "NotSupportedError", 9 }, { "InvalidStateError", 11 },
    { "TypeMismatchError", 17 },    { "NetworkError", 19 },     { "AbortError", 20 },
    { "QuotaExceededError", 22 },   { "TimeoutError", 23 },     { "DataCloneError", 25 },
};

static JSValue constructor;

static JSValue construct(JSContext *context, JSValueConst target, int argc, JSValueConst *argv)
{
    auto_value JSValue error =
        JS_CallConstructor2(context, intrinsics[ERROR], target, MIN(argc, 1), argv);
    if (JS_IsException(error))
        return JS_EXCEPTION;
    auto_value JSValue given = JS_IsObject(ARGUMENT(1))
                                   ? JS_GetPropertyStr(context, argv[1], "name")
                                   : JS_DupValue(context, ARGUMENT(1));
    if (JS_IsException(given))
        return JS_EXCEPTION;
    auto_value JSValue name =
        JS_IsUndefined(given) ? JS_NewString(context, "Error") : JS_ToString(context, given);
    if (JS_IsException(name))
        return JS_EXCEPTION;
    auto_text struct span text = text_of(name);
    int code = 0;
    for (size_t i = 0; i < ARRAY_LEN(codes); i++)
        code = span_is(text, codes[i].name) ? codes[i].code : code;
    define_hidden(error, "name", take_value(&name));
    define_hidden(error, "code", JS_NewInt32(context, code));
    return take_value(&error);
}

JSValue dom_exception_new(const char *name, const char *message)
{
    auto_value JSValue first = JS_NewString(ctx, message);
    auto_value JSValue second = JS_NewString(ctx, name);
    JSValue error = JS_CallConstructor(ctx, constructor, 2, (JSValue[]){ first, second });
    return JS_IsException(error) ? JS_GetException(ctx) : error;
}

void dom_exception_install(void)
{
    static const JSCFunctionListEntry members[] = { TAG_DEF("DOMException") };
    auto_value JSValue prototype = JS_NewObjectProto(ctx, intrinsics[ERROR_PROTOTYPE]);
    JS_SetPropertyFunctionList(ctx, prototype, members, ARRAY_LEN(members));
    constructor = JS_DupValue(ctx, constructor_define("DOMException", construct, prototype));
}
