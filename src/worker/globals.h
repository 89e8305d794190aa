/* What a script has beyond the engine, its timers and its console: Intl and the web's globals. */
#pragma once

#include "base/buf.h"
#include "protocol/worker.h"

/* In the zygote, last. */
void globals_install(void);

/* For the run, once its clock is set. False, having thrown, for an unknown locale or time zone. */
bool globals_start(const uint8_t seed[WIRE_SEED_BYTES], struct span locale, struct span time_zone);
