/* ArrayBuffer's transfer(), which QuickJS lacks and no polyfill can give. */
#include "worker/globals/parts.h"

static JSValue get_detached(JSContext *context, JSValueConst self)
{
    if (object_kind(self) != OBJECT_BYTES)
        return JS_ThrowTypeError(context, "this needs an ArrayBuffer");
    if (JS_GetArrayBuffer(context, &(size_t){ 0 }, self))
        return JS_FALSE;
    discard_exception();
    return JS_TRUE;
}

static JSValue get_resizable(JSContext *context, JSValueConst self)
{
    return object_kind(self) == OBJECT_BYTES
               ? JS_FALSE
               : JS_ThrowTypeError(context, "this needs an ArrayBuffer");
}

static void release_bytes(JSRuntime *runtime, void *unused, void *bytes)
{
    js_free_rt(runtime, bytes);
}

static JSValue transfer(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    uint64_t new_len = 0;
    size_t len;
    if (object_kind(self) != OBJECT_BYTES)
        return JS_ThrowTypeError(context, "this needs an ArrayBuffer");
    /* First, because it can run a script that detaches the buffer. */
    if (JS_ToIndex(context, &new_len, ARGUMENT(0)) < 0)
        return JS_EXCEPTION;
    const uint8_t *bytes = JS_GetArrayBuffer(context, &len, self);
    if (!bytes)
        return JS_EXCEPTION;
    if (JS_IsUndefined(ARGUMENT(0)))
        new_len = len;
    if (new_len > INT32_MAX)
        return JS_ThrowRangeError(context, "invalid array buffer length");
    uint8_t *copy = memcpy(js_mallocz(context, new_len + 1), bytes, MIN(len, (size_t)new_len));
    JS_DetachArrayBuffer(context, self);
    return JS_NewArrayBuffer(context, copy, new_len, release_bytes, NULL, false);
}

void buffer_transfer_install(void)
{
    static const JSCFunctionListEntry members[] = {
        JS_CGETSET_DEF("detached", get_detached, NULL),
        JS_CGETSET_DEF("resizable", get_resizable, NULL),
        JS_CFUNC_DEF("transfer", 0, transfer),
        JS_CFUNC_DEF("transferToFixedLength", 0, transfer),
    };
    auto_value JSValue prototype = engine_evaluate("ArrayBuffer.prototype");
    methods_replace(prototype, members, ARRAY_LEN(members));
}
