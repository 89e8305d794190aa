/* JSON.parse() and JSON.stringify(), made to keep every digit of a large integer. */
#pragma once

#include "protocol/worker.h"
#include "worker/engine.h"

/* In the zygote. */
void exact_json_install(void);

/* For the run. One with an older ledger gets the engine's own functions back. */
void exact_json_start(const uint8_t seed[WIRE_SEED_BYTES]);

/* As JSON.parse(text). A NUL follows `text`, and errors show `file_name`. */
JSValue exact_json_parse(struct span text, const char *file_name);

/* As JSON.stringify(value). */
JSValue exact_json_stringify(JSValueConst value);
