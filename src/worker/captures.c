/* QuickJS's interface does not show a closure's variables, so this reads the engine's insides. */
#include "worker/captures.h"

#include "worker/channel.h"

/* QuickJS's JSGCObjectHeader. */
struct header {
    int reference_count, flags;
    const void *previous, *next;
};

/* JSVarRef. */
struct variable {
    struct header header;
    const JSValue *value;
};

/* JSFunctionBytecode. */
struct bytecode {
    struct header header;
    uint8_t flags[3];
    const uint8_t *code;
    int code_len;
    JSAtom name;
    const void *locals, *captured;
    uint16_t counts[5];
    JSContext *realm;
    const JSValue *constants;
    int constant_count, captured_count;
};

/* JSObject, as it is for a function. */
struct compiled_function {
    struct header header;
    uint32_t weak_reference_count;
    const void *shape, *properties;
    const struct bytecode *bytecode;
    const struct variable *const *variables;
};

static JSClassID plain_class, async_class;

size_t captures_count(JSValueConst function)
{
    const struct bytecode *bytecode = JS_GetOpaque(function, plain_class);
    if (!bytecode)
        bytecode = JS_GetOpaque(function, async_class);
    return bytecode ? (size_t)bytecode->captured_count : 0;
}

JSValueConst captures_get(JSValueConst function, size_t index)
{
    const struct compiled_function *object = JS_VALUE_GET_PTR(function);
    return *object->variables[index]->value;
}

static void learn_class(const char *source, JSClassID *class)
{
    auto_value JSValue sample = engine_evaluate(source);
    const struct bytecode *bytecode = JS_GetAnyOpaque(sample, class);
    const struct compiled_function *object = JS_VALUE_GET_PTR(sample);
    require(object->bytecode == bytecode && bytecode->realm == ctx);
    require(captures_count(sample) == 1 && JS_StrictEq(ctx, captures_get(sample, 0), JS_TRUE));
}

void captures_install(void)
{
    learn_class("((captured) => () => captured)(true)", &plain_class);
    learn_class("((captured) => async () => captured)(true)", &async_class);
}
