/*
 * A host's mapping whose keys are not all strings. To the script it is an object, so `byId[7]`,
 * Object.entries() and JSON.stringify() work. It also has a Map's methods, and its keys keep their
 * types on the way back.
 */
#pragma once

#include "worker/engine.h"

void dict_install(void);

/* An empty one. */
JSValue dict_new(void);

/* Adds an entry, and remembers its key's place and type, which an object alone would lose. */
bool dict_add(JSValueConst dict, JSValueConst key, JSValueConst value);

bool is_dict(JSValueConst object);

/* A new Map of what it holds now: first the keys that the host gave, in their order. */
JSValue dict_to_map(JSValueConst dict);
