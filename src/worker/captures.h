/* The variables that a script's function has captured from the scopes around it. */
#pragma once

#include "worker/engine.h"

void captures_install(void);

/* Zero for anything but a plain or an async function that is written in JavaScript. */
size_t captures_count(JSValueConst function);

/* The variable's value, which may be JS_UNINITIALIZED. It is borrowed until a script next runs. */
JSValueConst captures_get(JSValueConst function, size_t index);
