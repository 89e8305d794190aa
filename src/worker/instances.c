#include "worker/instances.h"

#include "worker/builtin.h"

static JSAtom to_json_name, constructor_name;

void instances_install(void)
{
    to_json_name = JS_NewAtom(ctx, "toJSON");
    constructor_name = JS_NewAtom(ctx, "constructor");
}

JSValue instance_find_to_json(JSValueConst object)
{
    if (object_kind(object) != OBJECT_OTHER)
        return JS_UNDEFINED;
    auto_value JSValue prototype = JS_GetPrototype(ctx, object);
    if (JS_IsException(prototype))
        return JS_EXCEPTION;
    if (JS_IsObject(prototype) && !JS_StrictEq(ctx, prototype, intrinsics[OBJECT_PROTOTYPE]))
        return JS_GetProperty(ctx, object, to_json_name);

    /* Only its own, so that what a script adds to Object.prototype changes no plain object. */
    JSPropertyDescriptor property;
    int found = JS_GetOwnProperty(ctx, &property, object, to_json_name);
    if (found <= 0)
        return found < 0 ? JS_EXCEPTION : JS_UNDEFINED;
    JSValue method = take_value(&property.value);
    descriptor_free(&property);
    return method;
}

int instance_is_data(JSValueConst object, JSValueConst prototype)
{
    if (!object_is_ordinary(object))
        return 0;

    /* A built-in that keeps its state out of sight, such as a TextEncoder, has a tag. */
    auto_value JSValue tag = property_by_symbol(object, SYMBOL_TO_STRING_TAG);
    if (!JS_IsUndefined(tag))
        return JS_IsException(tag) ? -1 : 0;

    /* A prototype that is no class's may hold data, which would be lost. */
    return JS_GetOwnProperty(ctx, NULL, prototype, constructor_name);
}
