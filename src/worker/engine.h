/* The QuickJS context, and the built-ins as they were before any script could replace them. */
#pragma once

#include "base/buf.h"
#include "base/value_tags.h"

#include <quickjs.h>

enum intrinsic {
    OBJECT_PROTOTYPE,
    OBJECT_TO_STRING,
    FUNCTION_TO_STRING,
    PROMISE_PROTOTYPE,
    PROMISE_THEN,
    BIGINT,
    UNBOXERS, /* An array of each valueOf(), from OBJECT_BOOLEAN on. */
    DATE,
    DATE_GET_TIME,
    DATE_TO_ISO,
    REGEXP,
    REGEXP_SOURCE,
    REGEXP_FLAGS,
    MAP,
    MAP_SET,
    MAP_FOR_EACH,
    SET,
    SET_ADD,
    SET_FOR_EACH,
    VIEW_CONSTRUCTORS, /* An array, in the order of view_types. */
    TYPED_ARRAY_BYTE_LENGTH,
    DATA_VIEW_BUFFER,
    DATA_VIEW_OFFSET,
    DATA_VIEW_LENGTH,
    ERROR,
    ERROR_PROTOTYPE,
    ERROR_PROTOTYPES, /* By name, on an object without a prototype. */
    ERROR_ORIGINS,    /* A WeakMap that no script can reach. */
    WEAK_MAP_GET,
    WEAK_MAP_SET,
    DATE_TO_PRIMITIVE,
    SYMBOL_ITERATOR,
    SYMBOL_TO_PRIMITIVE,
    SYMBOL_TO_STRING_TAG,
    NUMBER,
    PARSE_FLOAT,
    PARSE_INT,
    INTRINSIC_COUNT,
};

extern JSValue intrinsics[INTRINSIC_COUNT];

/* What an object is by its internal class, which no script can fake. */
enum object_kind {
    OBJECT_OTHER,
    OBJECT_ARRAY,
    OBJECT_ERROR,
    OBJECT_DATE,
    OBJECT_REGEXP,
    OBJECT_MAP,
    OBJECT_SET,
    OBJECT_BYTES,
    OBJECT_BOOLEAN,
    OBJECT_NUMBER,
    OBJECT_STRING,
    OBJECT_BIGINT,
    OBJECT_VIEW, /* Plus an index into view_types. */
};

unsigned object_kind(JSValueConst object);

/* Whether it is as `{}` or a script's own class makes it, and so no proxy, function or built-in. */
static inline bool object_is_ordinary(JSValueConst value)
{
    return JS_GetClassID(value) == JS_GetClassID(intrinsics[OBJECT_PROTOTYPE]);
}

/* A context that cannot turn a string into code, or NULL. A process makes one, and keeps it. */
JSContext *engine_new(void);

extern JSContext *ctx;

/*
 * The run's ledger has version 1 or 2. Its replay must see what the script first saw, so it keeps
 * that version's rules to its end. docs/internals/formats.md lists them.
 */
extern bool has_old_ledger;

/* From MSG_START. A resume must give the same timeout, since it decides which timers are guards. */
extern struct script_limits {
    uint32_t argument_bytes, result_bytes, depth, timeout_ms;
} script_limits;

/* The run's limit, counted from the caller's frame. */
void engine_limit_stack(size_t bytes);

/* Moves that limit, for work of our own that must not fail halfway. */
void engine_extend_stack(ptrdiff_t bytes);

/* For setting up: the source is our own, and must not throw. */
JSValue engine_evaluate(const char *source);

static inline void release_value(JSValue *value)
{
    JS_FreeValue(ctx, *value);
}

#define auto_value auto_with(release_value)

static inline void release_atom(JSAtom *atom)
{
    JS_FreeAtom(ctx, *atom);
}

#define auto_atom auto_with(release_atom)

static inline void descriptor_free(JSPropertyDescriptor *property)
{
    release_value(&property->value);
    release_value(&property->getter);
    release_value(&property->setter);
}

static inline JSValue take_value(JSValue *value)
{
    JSValue taken = *value;
    *value = JS_UNDEFINED;
    return taken;
}

/* A value as text, with lone surrogates kept. `data` is NULL if converting it threw. */
static inline struct span text_of(JSValueConst value)
{
    struct span text;
    text.data = JS_ToCStringLen(ctx, &text.len, value);
    return text;
}

static inline void release_text(struct span *text)
{
    JS_FreeCString(ctx, text->data);
}

#define auto_text auto_with(release_text)

static inline JSValue string_of(struct span text)
{
    return JS_NewStringLen(ctx, text.data, text.len);
}

static inline JSValue intrinsic_call(enum intrinsic function, JSValueConst self, int argc,
                                     JSValueConst *argv)
{
    return JS_Call(ctx, intrinsics[function], self, argc, argv);
}

static inline void discard_exception(void)
{
    JS_FreeValue(ctx, JS_GetException(ctx));
}

/* For the error that has just been thrown. QuickJS's own formatting cuts a message at 256 bytes. */
void exception_set_message(struct span message);

/* An object's own enumerable keys. */
struct keys {
    JSPropertyEnum *items;
    uint32_t count;
};

#define auto_keys auto_with(keys_free)

bool keys_read(struct keys *keys, JSValueConst object, int kinds);
void keys_free(struct keys *keys);

/*
 * In the place of JS_GetTypedArrayBuffer(), which gives the length that an array was made with,
 * even if its buffer has shrunk since.
 */
JSValue typed_array_buffer(JSValueConst array, size_t *offset, size_t *len);

/* Its part of that buffer, until a script next runs. NULL if it threw. */
uint8_t *typed_array_bytes(JSValueConst array, size_t *len);

/* A Set's values, or a Map's keys and values in turn, as a new array. */
JSValue collection_items(JSValueConst collection, uint32_t *count);

/* Adds a property's value as text. False, with no exception, if it is undefined or throws. */
bool property_add_text(struct buf *out, JSValueConst object, const char *name);

/* A function's text, which needs auto_text. It is empty if the engine does not give it. */
struct span function_source(JSValueConst function);

/* Adds the name of the object's constructor, running none of its getters. */
void constructor_add_name(struct buf *out, JSValueConst object);

/* Writable, configurable and not enumerable, like a built-in. It takes `value`. */
void define_hidden(JSValueConst object, const char *name, JSValue value);
void define_global(const char *name, JSValue value);
