/* Built-ins from npm, each loaded when a script first reaches for it. */
#include "worker/channel.h"
#include "worker/globals/parts.h"

/* From cmake/Polyfills.cmake. */
#define DECLARE_BYTECODE(name)                                                                     \
    extern const uint8_t polyfill_##name[];                                                        \
    extern const uint32_t polyfill_##name##_size
#define BYTECODE(name) polyfill_##name, &polyfill_##name##_size

DECLARE_BYTECODE(iterators);
DECLARE_BYTECODE(from_async);
DECLARE_BYTECODE(bytes_as_text);
DECLARE_BYTECODE(base64);
DECLARE_BYTECODE(clone);
DECLARE_BYTECODE(encoding);
DECLARE_BYTECODE(url);

static const struct part {
    const uint8_t *bytecode;
    const uint32_t *size;
    const char *constructor;       /* NULL if its statics are globals. */
    const char *statics, *methods; /* Names, each followed by a space. */
} parts[] = {
    { BYTECODE(iterators), "Iterator", "concat from zip zipKeyed ",
      "chunks drop every filter find flatMap forEach includes join map reduce some take toArray "
      "windows " },
    { BYTECODE(from_async), "Array", "fromAsync ", "" },
    { BYTECODE(bytes_as_text), "Uint8Array", "fromBase64 fromHex ",
      "setFromBase64 setFromHex toBase64 toHex " },
    { BYTECODE(base64), NULL, "atob btoa " },
    { BYTECODE(clone), NULL, "structuredClone " },
    { BYTECODE(encoding), NULL, "TextDecoder TextEncoder " },
    { BYTECODE(url), NULL, "URL URLSearchParams " },
};

/* An accessor that stands in for a built-in until its part is loaded. */
struct stub {
    const struct part *part;
    JSValue owner, getter;
    JSAtom name;
    bool is_loaded, was_in_place;
};

static struct buf stubs;

/*
 * The global object of each part. They probe it for `process` and the like, and take what they need
 * from it, where the real one has host functions and whatever a script has put there.
 */
static JSValue original_globals;

static void remove_stub(struct stub *stub)
{
    JSPropertyDescriptor property;
    stub->is_loaded = true;
    if (JS_GetOwnProperty(ctx, &property, stub->owner, stub->name) <= 0)
        return;
    stub->was_in_place = JS_StrictEq(ctx, property.getter, stub->getter) &&
                         JS_DeleteProperty(ctx, stub->owner, stub->name, 0) > 0;
    JS_FreeValue(ctx, property.value);
    JS_FreeValue(ctx, property.getter);
    JS_FreeValue(ctx, property.setter);
}

static bool load(const struct part *part)
{
    buf_each(&stubs, struct stub, stub)
        if (stub->part == part)
            remove_stub(stub);
    JSValue code = JS_ReadObject(ctx, part->bytecode, *part->size, JS_READ_OBJ_BYTECODE);
    auto_value JSValue install = JS_IsException(code) ? code : JS_EvalFunction(ctx, code);
    auto_value JSValue outcome = JS_IsException(install)
                                     ? install
                                     : JS_Call(ctx, install, JS_UNDEFINED, 1, &original_globals);
    if (JS_IsException(outcome))
        return false;
    buf_each(&stubs, struct stub, stub)
        if (stub->part == part && !part->constructor && stub->was_in_place)
            JS_DefinePropertyValue(ctx, stub->owner, stub->name,
                                   JS_GetProperty(ctx, original_globals, stub->name),
                                   JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE);
    return true;
}

static JSValue stub_get(JSContext *context, JSValueConst self, int argc, JSValueConst *argv, int at)
{
    const struct stub *stub = &buf_items(&stubs, struct stub)[at];
    if (stub->is_loaded && stub->part->constructor)
        return JS_ThrowTypeError(context, "this built-in cannot be loaded into a frozen object");
    if (!stub->is_loaded && !load(stub->part))
        return JS_EXCEPTION;
    return JS_GetProperty(context, stub->part->constructor ? stub->owner : original_globals,
                          stub->name);
}

static JSValue stub_set(JSContext *context, JSValueConst self, int argc, JSValueConst *argv, int at)
{
    const struct stub *stub = &buf_items(&stubs, struct stub)[at];
    /* First, because core-js would replace what it does not recognise. */
    if (!stub->is_loaded && !load(stub->part))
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
    auto_value JSValue global = JS_GetGlobalObject(ctx);
    for (const struct part *part = parts; part < parts + ARRAY_LEN(parts); part++) {
        if (!part->constructor) {
            add_stubs(part, original_globals, part->statics);
            add_stubs(part, global, part->statics);
            continue;
        }
        auto_value JSValue constructor =
            JS_GetPropertyStr(ctx, original_globals, part->constructor);
        auto_value JSValue prototype = JS_GetPropertyStr(ctx, constructor, "prototype");
        add_stubs(part, constructor, part->statics);
        add_stubs(part, prototype, part->methods);
    }
}
