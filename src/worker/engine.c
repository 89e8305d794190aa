#include "worker/engine.h"

#include "worker/channel.h"
#include "worker/heap.h"

JSContext *ctx;
bool has_old_ledger;
struct script_limits script_limits;
JSValue intrinsics[INTRINSIC_COUNT];

#define GETTER(owner, name) "Object.getOwnPropertyDescriptor(" owner ".prototype,'" name "').get"

static const char *const intrinsic_sources[INTRINSIC_COUNT] = {
    [OBJECT_PROTOTYPE] = "Object.prototype",
    [OBJECT_TO_STRING] = "Object.prototype.toString",
    [FUNCTION_TO_STRING] = "Function.prototype.toString",
    [PROMISE_PROTOTYPE] = "Promise.prototype",
    [PROMISE_THEN] = "Promise.prototype.then",
    [BIGINT] = "BigInt",
    [UNBOXERS] = "[Boolean, Number, String, BigInt].map((type) => type.prototype.valueOf)",
    [DATE] = "Date",
    [DATE_GET_TIME] = "Date.prototype.getTime",
    [DATE_TO_ISO] = "Date.prototype.toISOString",
    [REGEXP] = "RegExp",
    [REGEXP_SOURCE] = GETTER("RegExp", "source"),
    [REGEXP_FLAGS] = GETTER("RegExp", "flags"),
    [MAP] = "Map",
    [MAP_SET] = "Map.prototype.set",
    [MAP_FOR_EACH] = "Map.prototype.forEach",
    [SET] = "Set",
    [SET_ADD] = "Set.prototype.add",
    [SET_FOR_EACH] = "Set.prototype.forEach",
    [VIEW_CONSTRUCTORS] = "[]",
    [TYPED_ARRAY_BYTE_LENGTH] = GETTER("Int8Array.__proto__", "byteLength"),
    [DATA_VIEW_BUFFER] = GETTER("DataView", "buffer"),
    [DATA_VIEW_OFFSET] = GETTER("DataView", "byteOffset"),
    [DATA_VIEW_LENGTH] = GETTER("DataView", "byteLength"),
    [ERROR] = "Error",
    [ERROR_PROTOTYPE] = "Error.prototype",
    [ERROR_PROTOTYPES] =
        ("[Error, AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError,"
         "URIError].reduce((all, type) => (all[type.name] = type.prototype, all),"
         "Object.create(null))"),
    [ERROR_ORIGINS] = "new WeakMap",
    [WEAK_MAP_GET] = "WeakMap.prototype.get",
    [WEAK_MAP_SET] = "WeakMap.prototype.set",
    [DATE_TO_PRIMITIVE] = "Date.prototype[Symbol.toPrimitive]",
    [SYMBOL_ITERATOR] = "Symbol.iterator",
    [SYMBOL_TO_PRIMITIVE] = "Symbol.toPrimitive",
    [SYMBOL_TO_STRING_TAG] = "Symbol.toStringTag",
    [NUMBER] = "Number",
    [PARSE_FLOAT] = "parseFloat",
    [PARSE_INT] = "parseInt",
};

/* QuickJS does not publish its class ids, so they are read off one object of each kind. */
static const char *const kind_samples[OBJECT_VIEW] = {
    [OBJECT_ARRAY] = "[]",
    [OBJECT_ERROR] = "new Error",
    [OBJECT_DATE] = "new Date(0)",
    [OBJECT_REGEXP] = "/./",
    [OBJECT_MAP] = "new Map",
    [OBJECT_SET] = "new Set",
    [OBJECT_BYTES] = "new ArrayBuffer(0)",
    [OBJECT_BOOLEAN] = "Object(true)",
    [OBJECT_NUMBER] = "Object(1)",
    [OBJECT_STRING] = "Object('')",
    [OBJECT_BIGINT] = "Object(1n)",
};

static uint8_t kind_by_class[128];
static size_t stack_bytes;

/* Each of these constructors compiles strings, and is reachable from any function of its kind. */
static const struct {
    const char *name;
    const char *prototype;
} function_kinds[] = {
    { "Function", "Function.prototype" },
    { "AsyncFunction", "(async function(){}).__proto__" },
    { "GeneratorFunction", "(function*(){}).__proto__" },
    { "AsyncGeneratorFunction", "(async function*(){}).__proto__" },
};

/* Shared memory serves only threads, and Atomics.wait would be killed by the filter. */
static const char removals[] = "delete globalThis.eval;"
                               "delete globalThis.SharedArrayBuffer;"
                               "delete globalThis.Atomics;"
                               "Function = Function.prototype.constructor";

JSValue engine_evaluate(const char *source)
{
    JSValue value = JS_Eval(ctx, source, strlen(source), "<setup>", JS_EVAL_TYPE_GLOBAL);
    require(!JS_IsException(value));
    return value;
}

static void learn_kind(JSValue sample, unsigned kind)
{
    require(JS_IsObject(sample) && JS_GetClassID(sample) < ARRAY_LEN(kind_by_class));
    kind_by_class[JS_GetClassID(sample)] = (uint8_t)kind;
    JS_FreeValue(ctx, sample);
}

unsigned object_kind(JSValueConst object)
{
    JSClassID id = JS_GetClassID(object);
    return id < ARRAY_LEN(kind_by_class) ? kind_by_class[id] : OBJECT_OTHER;
}

static JSValue refuse_code(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    return JS_ThrowTypeError(context, "Function constructor is not allowed");
}

JSContext *engine_new(void)
{
    JSRuntime *runtime = JS_NewRuntime2(&heap_for_quickjs, NULL);
    ctx = runtime ? JS_NewContext(runtime) : NULL;
    if (!ctx)
        return NULL;

    for (size_t i = 0; i < INTRINSIC_COUNT; i++)
        intrinsics[i] = engine_evaluate(intrinsic_sources[i]);
    for (unsigned kind = OBJECT_ARRAY; kind < OBJECT_VIEW; kind++)
        learn_kind(engine_evaluate(kind_samples[kind]), kind);
    auto_value JSValue bytes = engine_evaluate(kind_samples[OBJECT_BYTES]);
    for (uint32_t i = 0; i < VIEW_TYPE_COUNT; i++) {
        JSValue constructor = engine_evaluate(view_types[i].name);
        learn_kind(JS_CallConstructor(ctx, constructor, 1, &bytes), OBJECT_VIEW + i);
        JS_SetPropertyUint32(ctx, intrinsics[VIEW_CONSTRUCTORS], i, constructor);
    }

    for (size_t i = 0; i < ARRAY_LEN(function_kinds); i++) {
        auto_value JSValue prototype = engine_evaluate(function_kinds[i].prototype);
        auto_value JSValue refusal = JS_NewCFunction2(ctx, refuse_code, function_kinds[i].name, 1,
                                                      JS_CFUNC_constructor_or_func, 0);
        require(JS_SetConstructor(ctx, refusal, prototype) == 0);
    }
    JS_FreeValue(ctx, engine_evaluate(removals));
    return ctx;
}

void engine_limit_stack(size_t bytes)
{
    JS_UpdateStackTop(JS_GetRuntime(ctx));
    JS_SetMaxStackSize(JS_GetRuntime(ctx), stack_bytes = bytes);
}

void engine_extend_stack(ptrdiff_t bytes)
{
    JS_SetMaxStackSize(JS_GetRuntime(ctx), stack_bytes += (size_t)bytes);
}

void exception_set_message(struct span message)
{
    JSValue error = JS_GetException(ctx);
    define_hidden(error, "message", string_of(message));
    JS_Throw(ctx, error);
}

bool keys_read(struct keys *keys, JSValueConst object, int kinds)
{
    return JS_GetOwnPropertyNames(ctx, &keys->items, &keys->count, object,
                                  kinds | JS_GPN_ENUM_ONLY) == 0;
}

void keys_free(struct keys *keys)
{
    JS_FreePropertyEnum(ctx, keys->items, keys->count);
}

JSValue typed_array_buffer(JSValueConst array, size_t *offset, size_t *len)
{
    uint32_t bytes;
    if (JS_ToUint32(ctx, &bytes, intrinsic_call(TYPED_ARRAY_BYTE_LENGTH, array, 0, NULL)) < 0)
        return JS_EXCEPTION;
    *len = bytes;
    return JS_GetTypedArrayBuffer(ctx, array, offset, NULL, NULL);
}

uint8_t *typed_array_bytes(JSValueConst array, size_t *len)
{
    size_t offset = 0;
    auto_value JSValue buffer = typed_array_buffer(array, &offset, len);
    uint8_t *bytes = JS_IsException(buffer) ? NULL : JS_GetArrayBuffer(ctx, &(size_t){ 0 }, buffer);
    return bytes ? bytes + offset : NULL;
}

static JSValue collect_item(JSContext *context, JSValueConst items, int argc, JSValueConst *argv,
                            int is_map)
{
    uint32_t count;
    JS_ToUint32(context, &count, JS_GetPropertyStr(context, items, "length"));
    for (int i = is_map; i >= 0; i--)
        JS_DefinePropertyValueUint32(context, items, count++, JS_DupValue(context, argv[i]),
                                     JS_PROP_C_W_E);
    return JS_UNDEFINED;
}

JSValue collection_items(JSValueConst collection, uint32_t *count)
{
    bool is_map = object_kind(collection) == OBJECT_MAP;
    auto_value JSValue items = JS_NewArray(ctx);
    auto_value JSValue collect =
        JS_NewCFunctionMagic(ctx, collect_item, "", 2, JS_CFUNC_generic_magic, is_map);
    if (JS_IsException(intrinsic_call(is_map ? MAP_FOR_EACH : SET_FOR_EACH, collection, 2,
                                      (JSValue[]){ collect, items })))
        return JS_EXCEPTION;
    JS_ToUint32(ctx, count, JS_GetPropertyStr(ctx, items, "length"));
    return take_value(&items);
}

bool property_add_text(struct buf *out, JSValueConst object, const char *name)
{
    auto_value JSValue value = JS_GetPropertyStr(ctx, object, name);
    if (JS_IsUndefined(value))
        return false;
    auto_text struct span text = JS_IsException(value) ? (struct span){ 0 } : text_of(value);
    if (!text.data) {
        discard_exception();
        return false;
    }
    buf_add_span(out, text);
    return true;
}

struct span function_source(JSValueConst function)
{
    auto_value JSValue source = intrinsic_call(FUNCTION_TO_STRING, function, 0, NULL);
    if (JS_IsException(source)) {
        discard_exception();
        source = JS_NewString(ctx, "");
    }
    return text_of(source);
}

/* An own data property, or else undefined. */
static JSValue own_value(JSValueConst object, const char *name)
{
    auto_atom JSAtom atom = JS_NewAtom(ctx, name);
    JSPropertyDescriptor property;
    int found = JS_IsObject(object) ? JS_GetOwnProperty(ctx, &property, object, atom) : 0;
    if (found < 0)
        discard_exception();
    if (found <= 0)
        return JS_UNDEFINED;
    JS_FreeValue(ctx, property.getter);
    JS_FreeValue(ctx, property.setter);
    return property.value;
}

void constructor_add_name(struct buf *out, JSValueConst object)
{
    auto_value JSValue prototype = JS_GetPrototype(ctx, object);
    if (JS_IsException(prototype))
        discard_exception();
    auto_value JSValue constructor = own_value(prototype, "constructor");
    auto_value JSValue name = own_value(constructor, "name");
    auto_text struct span text = JS_IsString(name) ? text_of(name) : (struct span){ 0 };
    buf_add_span(out, text.len ? text : span_of("Object"));
}

void define_hidden(JSValueConst object, const char *name, JSValue value)
{
    JS_DefinePropertyValueStr(ctx, object, name, value, JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE);
}

void define_global(const char *name, JSValue value)
{
    auto_value JSValue global = JS_GetGlobalObject(ctx);
    define_hidden(global, name, value);
}
