/* Decides which instances of a script's own classes can be sent to the host, and in what form. */
#pragma once

#include "worker/engine.h"

void instances_install(void);

/*
 * The `toJSON` property that decides how this object crosses, which may be no function at all, or
 * else an exception. Arrays, and built-ins that have a tag of their own, keep their usual form.
 */
JSValue instance_find_to_json(JSValueConst object);

/* Whether its own properties are all that it holds. -1 if it threw. */
int instance_is_data(JSValueConst object, JSValueConst prototype);
