/* Built-ins from npm, each loaded when a script first reaches for it. */
#include "base/text.h"
#include "worker/channel.h"
#include "worker/globals/installers.h"

/* From cmake/Polyfills.cmake. */
#define DECLARE_BYTECODE(name)                                                                     \
    extern const uint8_t polyfill_##name[];                                                        \
    extern const uint32_t polyfill_##name##_size
#define BYTECODE(name) polyfill_##name, &polyfill_##name##_size

DECLARE_BYTECODE(iterators);
DECLARE_BYTECODE(from_async);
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
    { BYTECODE(clone), NULL, "structuredClone " },
    { BYTECODE(encoding), NULL, "TextDecoder TextEncoder " },
    { BYTECODE(url), NULL, "URL URLSearchParams " },
};

enum {
    /* Far more than a load takes, and far less than the host leaves beyond the script's limit. */
    LOAD_STACK_BYTES = 256 * 1024
};

static const char object_members[] =
    "__defineGetter__ __defineSetter__ __lookupGetter__ __lookupSetter__ __proto__ constructor"
    " hasOwnProperty isPrototypeOf propertyIsEnumerable toLocaleString toString valueOf";

/* An accessor that stands in for a built-in until its part is loaded. */
struct stub {
    const struct part *part;
    JSValue owner, getter, setter;
    JSAtom name;
    bool is_loaded, was_in_place;
};

static struct buf stubs;

/*
 * The global object of each part. They probe it for `process` and the like, and take what they need
 * from it, where the real one has host functions and whatever a script has put there.
 */
static JSValue original_globals;

static bool place_stub(struct stub *stub)
{
    return JS_DefinePropertyGetSet(ctx, stub->owner, stub->name, JS_DupValue(ctx, stub->getter),
                                   JS_DupValue(ctx, stub->setter), JS_PROP_CONFIGURABLE) > 0;
}

static void remove_stub(struct stub *stub)
{
    JSPropertyDescriptor property;
    stub->is_loaded = true;
    stub->was_in_place = false;
    if (JS_GetOwnProperty(ctx, &property, stub->owner, stub->name) <= 0)
        return;
    stub->was_in_place = JS_StrictEq(ctx, property.getter, stub->getter) &&
                         JS_DeleteProperty(ctx, stub->owner, stub->name, 0) > 0;
    descriptor_free(&property);
}

/* What a script has added to Object.prototype, where each `for…in` and descriptor would meet it. */
struct addition {
    JSAtom name;
    JSPropertyDescriptor property;
};

static void hide_additions(struct buf *hidden)
{
    JSValueConst owner = intrinsics[OBJECT_PROTOTYPE];
    auto_keys struct keys keys = { 0 };
    if (JS_IsExtensible(ctx, owner) <= 0 ||
        JS_GetOwnPropertyNames(ctx, &keys.items, &keys.count, owner, JS_GPN_STRING_MASK) < 0)
        return;
    for (uint32_t i = 0; i < keys.count; i++) {
        struct addition one = { keys.items[i].atom };
        auto_value JSValue key = JS_AtomToString(ctx, one.name);
        auto_text struct span name = text_of(key);
        if (text_among(name, object_members) ||
            JS_GetOwnProperty(ctx, &one.property, owner, one.name) <= 0)
            continue;
        JS_DeleteProperty(ctx, owner, JS_DupAtom(ctx, one.name), 0);
        buf_add(hidden, &one, sizeof(one));
    }
    require_memory(!hidden->failed);
}

static void restore_additions(struct buf *hidden)
{
    buf_each(hidden, struct addition, one) {
        JSPropertyDescriptor *it = &one->property;
        int fields = it->flags & JS_PROP_GETSET ? JS_PROP_HAS_GET | JS_PROP_HAS_SET
                                                : JS_PROP_HAS_VALUE | JS_PROP_HAS_WRITABLE;
        JS_DefineProperty(ctx, intrinsics[OBJECT_PROTOTYPE], one->name, it->value, it->getter,
                          it->setter,
                          (it->flags & JS_PROP_C_W_E) | fields | JS_PROP_HAS_CONFIGURABLE |
                              JS_PROP_HAS_ENUMERABLE);
        descriptor_free(it);
        JS_FreeAtom(ctx, one->name);
    }
    buf_free(hidden);
}

/* In the place of core-js's, which believes any Symbol.toStringTag. */
static JSValue class_of(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    static const char *const names[OBJECT_VIEW] = {
        [OBJECT_OTHER] = "Object",  [OBJECT_ARRAY] = "Array",       [OBJECT_ERROR] = "Error",
        [OBJECT_DATE] = "Date",     [OBJECT_REGEXP] = "RegExp",     [OBJECT_MAP] = "Map",
        [OBJECT_SET] = "Set",       [OBJECT_BYTES] = "ArrayBuffer", [OBJECT_BOOLEAN] = "Boolean",
        [OBJECT_NUMBER] = "Number", [OBJECT_STRING] = "String",     [OBJECT_BIGINT] = "BigInt",
    };
    auto_value JSValue shown = intrinsic_call(OBJECT_TO_STRING, argv[0], 0, NULL);
    if (JS_IsException(shown))
        return shown;
    auto_text struct span text = text_of(shown);
    struct span tag = span_skip((struct span){ text.data, text.len - 1 }, strlen("[object "));
    unsigned kind = object_kind(argv[0]);
    if ((kind == OBJECT_OTHER && !object_is_ordinary(argv[0])) ||
        text_among(tag, "DOMException URL URLSearchParams"))
        return string_of(tag);
    return JS_NewString(context,
                        kind < OBJECT_VIEW ? names[kind] : view_types[kind - OBJECT_VIEW].name);
}

/* There is only one external module. */
static JSValue require_external(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    return JS_NewCFunction(context, class_of, "classof", 1);
}

static bool evaluate(const struct part *part)
{
    auto_with(restore_additions) struct buf hidden = { 0 };
    hide_additions(&hidden);
    JSValue code = JS_ReadObject(ctx, part->bytecode, *part->size, JS_READ_OBJ_BYTECODE);
    auto_value JSValue install = JS_IsException(code) ? code : JS_EvalFunction(ctx, code);
    auto_value JSValue external = JS_NewCFunction(ctx, require_external, "require", 1);
    auto_value JSValue outcome =
        JS_IsException(install)
            ? install
            : JS_Call(ctx, install, JS_UNDEFINED, 2, (JSValue[]){ original_globals, external });
    return !JS_IsException(outcome);
}

/* After a failure, the next use tries again. */
static bool load(const struct part *part)
{
    buf_each(&stubs, struct stub, stub)
        if (stub->part == part)
            remove_stub(stub);
    /* core-js would take an overflow in one of its probes for a feature that is missing. */
    engine_extend_stack(LOAD_STACK_BYTES);
    bool is_loaded = evaluate(part);
    engine_extend_stack(-LOAD_STACK_BYTES);
    buf_each(&stubs, struct stub, stub) {
        if (stub->part != part)
            continue;
        stub->is_loaded = is_loaded;
        if (stub->was_in_place && !is_loaded)
            place_stub(stub);
        else if (stub->was_in_place && !part->constructor)
            JS_DefinePropertyValue(ctx, stub->owner, stub->name,
                                   JS_GetProperty(ctx, original_globals, stub->name),
                                   JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE);
    }
    return is_loaded;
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
                             JS_NewCFunctionMagic(ctx, stub_set, "", 1, JS_CFUNC_generic_magic, at),
                             JS_NewAtomLen(ctx, names, (size_t)(end - names)) };
        buf_add(&stubs, &stub, sizeof(stub));
        require(!stubs.failed && place_stub(&stub));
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
