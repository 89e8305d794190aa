#include "worker/dict.h"

#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/values.h"

/* The entries themselves are the object's own properties. */
struct dict {
    JSValue known_keys; /* In their order and types. Primitives, so it can be in no cycle. */
    uint32_t known_key_count;
};

static JSClassID dict_class;

bool is_dict(JSValueConst object)
{
    return JS_GetClassID(object) == dict_class;
}

JSValue dict_new(void)
{
    JSValue object = JS_NewObjectClass(ctx, (int)dict_class);
    struct dict *dict = js_malloc(ctx, sizeof(*dict));
    require_memory(dict);
    *dict = (struct dict){ .known_keys = JS_NewArray(ctx) };
    JS_SetOpaque(object, dict);
    return object;
}

static void dict_finalize(JSRuntime *runtime, JSValue object)
{
    struct dict *dict = JS_GetOpaque(object, dict_class);
    JS_FreeValueRT(runtime, dict->known_keys);
    js_free_rt(runtime, dict);
}

/* The property that holds this key's entry. JS_ATOM_NULL if it threw. */
static JSAtom property_for(JSValueConst object, JSValueConst key)
{
    if (!JS_GetOpaque2(ctx, object, dict_class))
        return JS_ATOM_NULL;
    return JS_ValueToAtom(ctx, key);
}

/* The other way: a name that spells an integer stands for that integer. */
static JSValue key_for(JSAtom property)
{
    auto_value JSValue name = JS_AtomToString(ctx, property);
    auto_text struct span text = text_of(name);
    if (text.len <= VALUE_MAX_PLAIN_DIGITS && value_is_integer(text))
        return value_decode(text);
    return take_value(&name);
}

/* -1 if it threw. */
static int has_entry(JSValueConst object, JSValueConst key)
{
    auto_atom JSAtom property = property_for(object, key);
    return property ? JS_GetOwnProperty(ctx, NULL, object, property) : -1;
}

static bool define_entry(JSValueConst object, JSValueConst key, JSValueConst value)
{
    auto_atom JSAtom property = property_for(object, key);
    return property && JS_DefinePropertyValue(ctx, object, property, JS_DupValue(ctx, value),
                                              JS_PROP_C_W_E | JS_PROP_THROW) >= 0;
}

/* Whether the encoder writes it as a dict's key may be written. */
static bool can_cross_as_key(JSValueConst key)
{
    if (JS_IsString(key))
        return true;
    if (JS_IsObject(key) || JS_IsSymbol(key))
        return false;
    auto_text struct span text = text_of(key);
    struct reader in = { text };
    struct span literal;
    return text.len <= VALUE_MAX_PLAIN_DIGITS && value_read_literal_key(&in, &literal) &&
           value_is_large_integer(text) == (bool)JS_IsBigInt(ctx, key);
}

bool dict_add(JSValueConst object, JSValueConst key, JSValueConst value)
{
    struct dict *dict = JS_GetOpaque(object, dict_class);
    if (can_cross_as_key(key))
        JS_DefinePropertyValueUint32(ctx, dict->known_keys, dict->known_key_count++,
                                     JS_DupValue(ctx, key), JS_PROP_C_W_E);
    return define_entry(object, key, value);
}

/* `copied` has a property for each entry that the Map has already. */
static bool copy_entry(JSValueConst object, JSValueConst key, JSValueConst map, JSValueConst copied)
{
    auto_atom JSAtom property = property_for(object, key);
    if (!property)
        return false;
    if (JS_GetOwnProperty(ctx, NULL, object, property) <= 0 ||
        JS_GetOwnProperty(ctx, NULL, copied, property) > 0)
        return true;
    auto_value JSValue value = JS_GetProperty(ctx, object, property);
    if (JS_IsException(value) ||
        JS_DefinePropertyValue(ctx, copied, property, JS_TRUE, JS_PROP_C_W_E) < 0)
        return false;
    auto_value JSValue result = intrinsic_call(MAP_SET, map, 2, (JSValue[]){ key, value });
    return !JS_IsException(result);
}

JSValue dict_to_map(JSValueConst object)
{
    const struct dict *dict = JS_GetOpaque2(ctx, object, dict_class);
    auto_keys struct keys properties = { 0 };
    if (!dict || !keys_read(&properties, object, JS_GPN_STRING_MASK))
        return JS_EXCEPTION;
    auto_value JSValue map = JS_CallConstructor(ctx, intrinsics[MAP], 0, NULL);
    auto_value JSValue copied = JS_NewObjectProto(ctx, JS_NULL);
    if (JS_IsException(map) || JS_IsException(copied))
        return JS_EXCEPTION;

    for (uint32_t i = 0, count = dict->known_key_count; i < count; i++) {
        auto_value JSValue key = JS_GetPropertyUint32(ctx, dict->known_keys, i);
        if (!copy_entry(object, key, map, copied))
            return JS_EXCEPTION;
    }
    for (uint32_t i = 0; i < properties.count; i++) {
        if (JS_GetOwnProperty(ctx, NULL, copied, properties.items[i].atom) > 0)
            continue;
        auto_value JSValue key = key_for(properties.items[i].atom);
        if (JS_IsException(key) || !copy_entry(object, key, map, copied))
            return JS_EXCEPTION;
    }
    return take_value(&map);
}

static JSValue dict_has(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    int found = has_entry(self, argv[0]);
    return found < 0 ? JS_EXCEPTION : JS_NewBool(context, found);
}

static JSValue dict_get(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_atom JSAtom property = property_for(self, argv[0]);
    if (!property)
        return JS_EXCEPTION;
    if (JS_GetOwnProperty(context, NULL, self, property) <= 0)
        return JS_UNDEFINED;
    return JS_GetProperty(context, self, property);
}

static JSValue dict_set(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    JSValueConst key = argv[0], value = argv[1];
    int found = has_entry(self, key);
    if (found < 0)
        return JS_EXCEPTION;
    /* The name of its property would bring such a key back as a string. */
    bool needs_noting =
        JS_IsNull(key) || JS_IsBool(key) || JS_TAG_IS_FLOAT64(JS_VALUE_GET_TAG(key));
    bool is_set =
        needs_noting && !found ? dict_add(self, key, value) : define_entry(self, key, value);
    return is_set ? JS_DupValue(context, self) : JS_EXCEPTION;
}

static JSValue dict_delete(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_atom JSAtom property = property_for(self, argv[0]);
    if (!property)
        return JS_EXCEPTION;
    bool was_there = JS_GetOwnProperty(context, NULL, self, property) > 0;
    if (JS_DeleteProperty(context, self, property, JS_PROP_THROW) < 0)
        return JS_EXCEPTION;
    return JS_NewBool(context, was_there);
}

static JSValue dict_clear(JSContext *context, JSValueConst self, int argc, JSValueConst *argv)
{
    auto_keys struct keys properties = { 0 };
    if (!keys_read(&properties, self, JS_GPN_STRING_MASK))
        return JS_EXCEPTION;
    for (uint32_t i = 0; i < properties.count; i++)
        if (JS_DeleteProperty(context, self, properties.items[i].atom, JS_PROP_THROW) < 0)
            return JS_EXCEPTION;
    return JS_UNDEFINED;
}

static JSValue dict_size(JSContext *context, JSValueConst self)
{
    auto_keys struct keys properties = { 0 };
    if (!keys_read(&properties, self, JS_GPN_STRING_MASK))
        return JS_EXCEPTION;
    return JS_NewUint32(context, properties.count);
}

enum iteration {
    ENTRIES,
    KEYS,
    VALUES,
    FOR_EACH
};

static JSValue dict_iterate(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                            int iteration)
{
    static const char *const names[] = {
        [ENTRIES] = "entries", [KEYS] = "keys", [VALUES] = "values", [FOR_EACH] = "forEach"
    };
    auto_value JSValue map = dict_to_map(self);
    return JS_IsException(map) ? JS_EXCEPTION : method_call(map, names[iteration], argc, argv);
}

void dict_install(void)
{
    static const JSClassDef definition = { "Object", .finalizer = dict_finalize };
    static const JSCFunctionListEntry methods[] = {
        JS_CFUNC_DEF("has", 1, dict_has),
        JS_CFUNC_DEF("get", 1, dict_get),
        JS_CFUNC_DEF("set", 2, dict_set),
        JS_CFUNC_DEF("delete", 1, dict_delete),
        JS_CFUNC_DEF("clear", 0, dict_clear),
        JS_CGETSET_DEF("size", dict_size, NULL),
        JS_CFUNC_MAGIC_DEF("entries", 0, dict_iterate, ENTRIES),
        JS_CFUNC_MAGIC_DEF("keys", 0, dict_iterate, KEYS),
        JS_CFUNC_MAGIC_DEF("values", 0, dict_iterate, VALUES),
        JS_CFUNC_MAGIC_DEF("forEach", 1, dict_iterate, FOR_EACH),
        JS_CFUNC_MAGIC_DEF("[Symbol.iterator]", 0, dict_iterate, ENTRIES),
    };
    class_define(&dict_class, &definition, JS_NewObject(ctx), methods, ARRAY_LEN(methods));
}
