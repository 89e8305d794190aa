/* The value that a script ends with. */
#pragma once

#include "worker/engine.h"

void result_install(void);

/* Calls the script's body with the argument that shape.h describes, and returns its promise. */
JSValue result_call_body(JSValueConst body);

/* Whether the body has reached its end, and only waits for the value of its last statement. */
bool result_is_implicit(void);

/* Encodes the value as it is now, in the place of any earlier reading. */
void result_read(JSValueConst value);

/* Ends the run with the last reading, or with what is wrong with it. */
_Noreturn void result_send(void);
