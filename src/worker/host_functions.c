/*
 * A group answers to any name, so that a wrong one reaches the host, which records it and says what
 * exists. The host decides what may be called, whatever is defined here.
 */
#include "worker/host_functions.h"

#include "base/text.h"
#include "worker/calls.h"
#include "worker/channel.h"

struct unknown {
    enum wire_call_kind kind;
    char name[];
};

static JSClassID unknown_class;

static JSValue unknown_new(struct span name, enum wire_call_kind kind)
{
    struct unknown *unknown = js_mallocz(ctx, sizeof(*unknown) + name.len + 1);
    unknown->kind = kind;
    memcpy(unknown->name, name.data, name.len);
    JSValue object = JS_NewObjectProtoClass(ctx, JS_NULL, unknown_class);
    JS_SetOpaque(object, unknown);
    return object;
}

static void unknown_finalize(JSRuntime *runtime, JSValue object)
{
    js_free_rt(runtime, JS_GetOpaque(object, unknown_class));
}

static JSValue unknown_get(JSContext *context, JSValueConst object, JSAtom atom,
                           JSValueConst receiver)
{
    auto_value JSValue key = JS_AtomToValue(context, atom);
    if (JS_IsSymbol(key))
        return JS_UNDEFINED;
    /* `await` and JSON.stringify() probe any object for these. */
    auto_text struct span text = text_of(key);
    if (span_is(text, "then") || span_is(text, "toJSON"))
        return JS_UNDEFINED;

    const struct unknown *parent = JS_GetOpaque(object, unknown_class);
    auto_buf struct buf name = { 0 };
    buf_printf(&name, "%s.", parent->name);
    text_add_clean(&name, utf8_cut(text, WIRE_MAX_NAME_BYTES));
    require_memory(!name.failed);
    return name.len > WIRE_MAX_NAME_BYTES ? JS_UNDEFINED
                                          : unknown_new(buf_span(&name), parent->kind);
}

static JSValue unknown_call(JSContext *context, JSValueConst object, JSValueConst self, int argc,
                            JSValueConst *argv, int flags)
{
    const struct unknown *unknown = JS_GetOpaque(object, unknown_class);
    auto_value JSValue name = JS_NewString(context, unknown->name);
    return calls_make(unknown->kind, name, argc, argv);
}

static JSValue known_call(JSContext *context, JSValueConst self, int argc, JSValueConst *argv,
                          int kind, JSValue *name)
{
    return calls_make((enum wire_call_kind)kind, *name, argc, argv);
}

static void define(JSValueConst owner, struct span key, JSValue value, int flags)
{
    auto_atom JSAtom atom = JS_NewAtomLen(ctx, key.data, key.len);
    require(JS_DefinePropertyValue(ctx, owner, atom, value, flags | JS_PROP_THROW) > 0);
}

void host_functions_define(struct span list)
{
    auto_value JSValue global = JS_GetGlobalObject(ctx);
    JSValue group = JS_UNDEFINED;
    struct span group_name = { 0 };

    for (struct reader in = { list }; !reader_done(&in);) {
        uint8_t flags;
        struct span name;
        require(read_u8(&in, &flags) && read_field(&in, &name));
        enum wire_call_kind kind = flags & WIRE_FUNCTION_SYNC ? CALL_SYNC : CALL_ASYNC;
        auto_value JSValue full_name = string_of(name);
        JSValue function = JS_NewCFunctionData(ctx, known_call, 0, (int)kind, 1, &full_name);
        JS_DefinePropertyValueStr(ctx, function, "name", JS_DupValue(ctx, full_name),
                                  JS_PROP_CONFIGURABLE);

        const char *dot = memchr(name.data, '.', name.len);
        if (!dot) {
            define(global, name, function, 0);
            continue;
        }
        struct span prefix = { name.data, (size_t)(dot - name.data) };
        if (!span_equal(prefix, group_name)) {
            auto_value JSValue fallback = unknown_new(prefix, kind);
            group_name = prefix;
            group = JS_NewObjectProto(ctx, fallback);
            define(global, prefix, group, 0);
        }
        if (wire_is_bare_group(name))
            JS_FreeValue(ctx, function);
        else
            define(group, span_skip(name, prefix.len + 1), function, JS_PROP_ENUMERABLE);
    }
}

void host_functions_install(void)
{
    static JSClassExoticMethods any_name = { .get_property = unknown_get };
    static const JSClassDef definition = { "Function", .finalizer = unknown_finalize,
                                           .call = unknown_call, .exotic = &any_name };
    require(JS_NewClass(JS_GetRuntime(ctx), JS_NewClassID(&unknown_class), &definition) == 0);
}
