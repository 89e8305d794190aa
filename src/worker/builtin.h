/* Helpers for writing JavaScript built-ins in C. */
#pragma once

#include "worker/engine.h"

/* QuickJS fills `argv` only up to a function's `length`. */
#define ARGUMENT(index) ((index) < argc ? argv[index] : JS_UNDEFINED)

#define TAG_DEF(name) JS_PROP_STRING_DEF("[Symbol.toStringTag]", name, JS_PROP_CONFIGURABLE)

/* As an assignment to a new property would, but running no setter. Both take `value`. */
void define_plain(JSValueConst object, const char *name, JSValue value);
void array_push(JSValueConst array, JSValue value);

/* Ends the worker if the buffer has run out of memory. */
JSValue string_of_buf(const struct buf *text);

/* Its `length`, up to UINT32_MAX. False if that threw. */
bool length_read(JSValueConst object, uint32_t *out);

/* For a constructor: that of `new.target`, or else the usual one. */
JSValue prototype_for(JSValueConst target, JSValueConst usual);

JSValue property_by_symbol(JSValueConst object, enum intrinsic symbol);

/* The language's ToPrimitive, with "number" as the hint. */
JSValue value_to_primitive(JSValueConst value);

/* A primitive of this kind, boxed or not. It throws for anything else. */
JSValue object_unbox(JSValueConst value, enum object_kind kind);

JSValue method_call(JSValueConst object, const char *name, int argc, JSValueConst *argv);

/* As `for…of`. False if it threw, or `visit` did and returned false. */
bool iterate(JSValueConst iterable, bool (*visit)(JSValueConst item, void *data), void *data);

/* It takes `prototype`, and gives it the methods. */
void class_define(JSClassID *id, const JSClassDef *definition, JSValue prototype,
                  const JSCFunctionListEntry *methods, int count);

/* Defines a global constructor for this prototype, and returns it without a reference. */
JSValueConst constructor_define(const char *name, JSCFunction *construct, JSValueConst prototype);

void methods_replace(JSValueConst owner, const JSCFunctionListEntry *methods, int count);
