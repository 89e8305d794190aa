/* Neither the language nor QuickJS's interface can copy an iterator, so this knows its insides. */
#include "worker/collection_iterator.h"

#include "worker/builtin.h"
#include "worker/channel.h"

enum {
    KIND_ENTRIES = 2
};

/* QuickJS's JSMapIteratorData. A record starts with its count of references. */
struct cursor {
    JSValue collection; /* Undefined once it has ended. */
    int kind;
    int *record;
};

static struct type {
    const char *name, *entries_name, *source;
    JSClassID class;
    JSValue entries, next;
} types[] = {
    { "Map Iterator", "Map Entries", "new Map" },
    { "Set Iterator", "Set Entries", "new Set" },
};

static struct cursor *cursor_of(JSValueConst iterator)
{
    return JS_GetAnyOpaque(iterator, &(JSClassID){ 0 });
}

void collection_iterator_install(void)
{
    for (struct type *type = types; type < types + ARRAY_LEN(types); type++) {
        auto_value JSValue collection = engine_evaluate(type->source);
        auto_value JSValue sample = method_call(collection, "entries", 0, NULL);
        const struct cursor *cursor = cursor_of(sample);
        require(JS_StrictEq(ctx, cursor->collection, collection) && cursor->kind == KIND_ENTRIES &&
                !cursor->record);
        type->class = JS_GetClassID(sample);
        type->entries = JS_GetPropertyStr(ctx, collection, "entries");
        type->next = JS_GetPropertyStr(ctx, sample, "next");
    }
}

static const struct type *type_of(JSValueConst value)
{
    for (const struct type *type = types; type < types + ARRAY_LEN(types); type++)
        if (JS_GetClassID(value) == type->class)
            return type;
    return NULL;
}

const char *collection_iterator_name(JSValueConst value)
{
    const struct type *type = type_of(value);
    if (!type)
        return NULL;
    return cursor_of(value)->kind == KIND_ENTRIES ? type->entries_name : type->name;
}

JSValue collection_iterator_rest(JSValueConst iterator, uint32_t *count)
{
    const struct type *type = type_of(iterator);
    const struct cursor *cursor = cursor_of(iterator);
    auto_value JSValue rest = JS_NewArray(ctx);
    *count = 0;
    if (JS_IsUndefined(cursor->collection))
        return take_value(&rest);
    auto_value JSValue copy = JS_Call(ctx, type->entries, cursor->collection, 0, NULL);
    if (JS_IsException(copy))
        return copy;
    cursor_of(copy)->kind = cursor->kind;
    cursor_of(copy)->record = cursor->record;
    if (cursor->record)
        ++*cursor->record;
    for (;; ++*count) {
        auto_value JSValue step = JS_Call(ctx, type->next, copy, 0, NULL);
        if (JS_IsException(step) || JS_IsUndefined(cursor_of(copy)->collection))
            return JS_IsException(step) ? step : take_value(&rest);
        array_push(rest, JS_GetPropertyStr(ctx, step, "value"));
    }
}
