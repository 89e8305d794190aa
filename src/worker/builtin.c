#include "worker/builtin.h"

#include "worker/channel.h"

void define_plain(JSValueConst object, const char *name, JSValue value)
{
    JS_DefinePropertyValueStr(ctx, object, name, value, JS_PROP_C_W_E);
}

void array_push(JSValueConst array, JSValue value)
{
    uint32_t count = 0;
    length_read(array, &count);
    JS_DefinePropertyValueUint32(ctx, array, count, value, JS_PROP_C_W_E);
}

JSValue string_of_buf(const struct buf *text)
{
    require_memory(!text->failed);
    return string_of(buf_span(text));
}

bool length_read(JSValueConst object, uint32_t *out)
{
    auto_value JSValue length = JS_GetPropertyStr(ctx, object, "length");
    double count;
    if (JS_IsException(length) || JS_ToFloat64(ctx, &count, length) < 0)
        return false;
    *out = count >= 1 ? (uint32_t)MIN(count, (double)UINT32_MAX) : 0;
    return true;
}

JSValue prototype_for(JSValueConst target, JSValueConst usual)
{
    auto_value JSValue own =
        JS_IsObject(target) ? JS_GetPropertyStr(ctx, target, "prototype") : JS_UNDEFINED;
    return JS_IsObject(own) || JS_IsException(own) ? take_value(&own) : JS_DupValue(ctx, usual);
}

JSValue property_by_symbol(JSValueConst object, enum intrinsic symbol)
{
    auto_atom JSAtom atom = JS_ValueToAtom(ctx, intrinsics[symbol]);
    return JS_GetProperty(ctx, object, atom);
}

JSValue value_to_primitive(JSValueConst value)
{
    if (!JS_IsObject(value))
        return JS_DupValue(ctx, value);
    auto_value JSValue hint = JS_NewString(ctx, "number");
    auto_value JSValue own = property_by_symbol(value, SYMBOL_TO_PRIMITIVE);
    if (JS_IsException(own))
        return JS_EXCEPTION;
    /* Date's method does what the language does for any object that has none. */
    JSValueConst method =
        JS_IsUndefined(own) || JS_IsNull(own) ? intrinsics[DATE_TO_PRIMITIVE] : own;
    auto_value JSValue result = JS_Call(ctx, method, value, 1, &hint);
    return JS_IsObject(result) ? JS_ThrowTypeError(ctx, "cannot convert an object to a primitive")
                               : take_value(&result);
}

JSValue object_unbox(JSValueConst value, enum object_kind kind)
{
    auto_value JSValue unbox =
        JS_GetPropertyUint32(ctx, intrinsics[UNBOXERS], kind - OBJECT_BOOLEAN);
    return JS_Call(ctx, unbox, value, 0, NULL);
}

JSValue method_call(JSValueConst object, const char *name, int argc, JSValueConst *argv)
{
    auto_value JSValue method = JS_GetPropertyStr(ctx, object, name);
    return JS_IsException(method) ? method : JS_Call(ctx, method, object, argc, argv);
}

/* The exception that ended the loop stays, whatever this does. */
static void close_iterator(JSValueConst iterator)
{
    JSValue thrown = JS_GetException(ctx);
    JS_FreeValue(ctx, method_call(iterator, "return", 0, NULL));
    JS_Throw(ctx, thrown);
}

bool iterate(JSValueConst iterable, bool (*visit)(JSValueConst item, void *data), void *data)
{
    auto_value JSValue begin = property_by_symbol(iterable, SYMBOL_ITERATOR);
    if (!JS_IsException(begin) && !JS_IsFunction(ctx, begin))
        return JS_ThrowTypeError(ctx, "value is not iterable"), false;
    auto_value JSValue iterator =
        JS_IsException(begin) ? begin : JS_Call(ctx, begin, iterable, 0, NULL);
    auto_value JSValue next =
        JS_IsException(iterator) ? iterator : JS_GetPropertyStr(ctx, iterator, "next");
    while (!JS_IsException(next)) {
        auto_value JSValue step = JS_Call(ctx, next, iterator, 0, NULL);
        if (!JS_IsException(step) && !JS_IsObject(step))
            return JS_ThrowTypeError(ctx, "an iterator must return an object"), false;
        auto_value JSValue done =
            JS_IsException(step) ? step : JS_GetPropertyStr(ctx, step, "done");
        if (JS_IsException(done) || JS_ToBool(ctx, done))
            return !JS_IsException(done);
        auto_value JSValue item = JS_GetPropertyStr(ctx, step, "value");
        if (JS_IsException(item))
            break;
        if (!visit(item, data))
            return close_iterator(iterator), false;
    }
    return false;
}

void class_define(JSClassID *id, const JSClassDef *definition, JSValue prototype,
                  const JSCFunctionListEntry *methods, int count)
{
    require(JS_NewClass(JS_GetRuntime(ctx), JS_NewClassID(id), definition) == 0);
    JS_SetPropertyFunctionList(ctx, prototype, methods, count);
    JS_SetClassProto(ctx, *id, prototype);
}

JSValueConst constructor_define(const char *name, JSCFunction *construct, JSValueConst prototype)
{
    JSValue constructor = JS_NewCFunction2(ctx, construct, name, 0, JS_CFUNC_constructor, 0);
    JS_SetConstructor(ctx, constructor, prototype);
    define_global(name, constructor);
    return constructor;
}

void methods_replace(JSValueConst owner, const JSCFunctionListEntry *methods, int count)
{
    for (int i = 0; i < count; i++) {
        auto_atom JSAtom name = JS_NewAtom(ctx, methods[i].name);
        JS_DeleteProperty(ctx, owner, name, 0);
    }
    JS_SetPropertyFunctionList(ctx, owner, methods, count);
}
