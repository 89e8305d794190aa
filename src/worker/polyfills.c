#include "worker/polyfills.h"

#include "worker/channel.h"
#include "worker/engine.h"

/* From cmake/Polyfills.cmake. */
#define DECLARE_BYTECODE(name)                                                                     \
    extern const uint8_t polyfill_##name[];                                                        \
    extern const uint32_t polyfill_##name##_size
#define BYTECODE(name) polyfill_##name, &polyfill_##name##_size

DECLARE_BYTECODE(iterators);
DECLARE_BYTECODE(from_async);
DECLARE_BYTECODE(bytes_as_text);

static const struct part {
    const uint8_t *bytecode;
    const uint32_t *size;
    const char *constructor;
    const char *statics, *methods; /* Names, each followed by a space. */
} parts[] = {
    { BYTECODE(iterators), "Iterator", "concat from zip zipKeyed ",
      "chunks drop every filter find flatMap forEach includes join map reduce some take toArray "
      "windows " },
    { BYTECODE(from_async), "Array", "fromAsync ", "" },
    { BYTECODE(bytes_as_text), "Uint8Array", "fromBase64 fromHex ",
      "setFromBase64 setFromHex toBase64 toHex " },
};

/* An accessor that stands in for a built-in until its part is loaded. */
struct stub {
    const struct part *part; /* NULL once it has been. */
    JSValue owner, getter;
    JSAtom name;
};

static struct buf stubs;

/* core-js probes the global object for `process` and the like, which may be host functions. */
static JSValue original_globals;

static void remove_stub(struct stub *stub)
{
    JSPropertyDescriptor property;
    stub->part = NULL;
    if (JS_GetOwnProperty(ctx, &property, stub->owner, stub->name) <= 0)
        return;
    if (JS_StrictEq(ctx, property.getter, stub->getter))
        JS_DeleteProperty(ctx, stub->owner, stub->name, 0);
    JS_FreeValue(ctx, property.value);
    JS_FreeValue(ctx, property.getter);
    JS_FreeValue(ctx, property.setter);
}

static bool load(const struct part *part)
{
    for (size_t i = 0; i < buf_count(&stubs, struct stub); i++)
        if (buf_items(&stubs, struct stub)[i].part == part)
            remove_stub(&buf_items(&stubs, struct stub)[i]);
    JSValue code = JS_ReadObject(ctx, part->bytecode, *part->size, JS_READ_OBJ_BYTECODE);
    auto_value JSValue install = JS_IsException(code) ? code : JS_EvalFunction(ctx, code);
    auto_value JSValue outcome = JS_IsException(install)
                                     ? install
                                     : JS_Call(ctx, install, JS_UNDEFINED, 1, &original_globals);
    return !JS_IsException(outcome);
}

static JSValue stub_get(JSContext *context, JSValueConst self, int argc, JSValueConst *argv, int at)
{
    const struct stub *stub = &buf_items(&stubs, struct stub)[at];
    if (!stub->part)
        return JS_ThrowTypeError(context, "this built-in cannot be loaded into a frozen object");
    return load(stub->part) ? JS_GetProperty(context, stub->owner, stub->name) : JS_EXCEPTION;
}

static JSValue stub_set(JSContext *context, JSValueConst self, int argc, JSValueConst *argv, int at)
{
    const struct stub *stub = &buf_items(&stubs, struct stub)[at];
    /* First, because core-js would replace what it does not recognise. */
    if (stub->part && !load(stub->part))
        return JS_EXCEPTION;
    int flags = JS_StrictEq(context, self, stub->owner) ? JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE
                                                        : JS_PROP_C_W_E;
    return JS_DefinePropertyValue(context, self, stub->name, JS_DupValue(context, argv[0]), flags) <
                   0
               ? JS_EXCEPTION
               : JS_UNDEFINED;
}

static void add_stubs(const struct part *part, JSValueConst owner, const char *names)
{
    for (const char *end; (end = strchr(names, ' ')); names = end + 1) {
        int at = (int)buf_count(&stubs, struct stub);
        struct stub stub = { part, JS_DupValue(ctx, owner),
                             JS_NewCFunctionMagic(ctx, stub_get, "", 0, JS_CFUNC_generic_magic, at),
                             JS_NewAtomLen(ctx, names, (size_t)(end - names)) };
        JSValue setter = JS_NewCFunctionMagic(ctx, stub_set, "", 1, JS_CFUNC_generic_magic, at);
        buf_add(&stubs, &stub, sizeof(stub));
        require(!stubs.failed &&
                JS_DefinePropertyGetSet(ctx, owner, stub.name, JS_DupValue(ctx, stub.getter),
                                        setter, JS_PROP_CONFIGURABLE) > 0);
    }
}

void polyfills_install(void)
{
    original_globals =
        engine_evaluate("Object.create(null, Object.getOwnPropertyDescriptors(globalThis))");
    for (const struct part *part = parts; part < parts + ARRAY_LEN(parts); part++) {
        auto_value JSValue constructor =
            JS_GetPropertyStr(ctx, original_globals, part->constructor);
        auto_value JSValue prototype = JS_GetPropertyStr(ctx, constructor, "prototype");
        add_stubs(part, constructor, part->statics);
        add_stubs(part, prototype, part->methods);
    }
}
