/* The functions that install this folder's globals, and the few that its files share. */
#pragma once

#include "protocol/worker.h"
#include "worker/builtin.h"

void abort_install(void);
void bytes_as_text_install(void);
void crypto_install(void);
void dom_exception_install(void);
void performance_install(void);

/* After all that a polyfill may use. */
void polyfills_install(void);

void crypto_seed(const uint8_t seed[WIRE_SEED_BYTES]);
void performance_start(void);

JSValue dom_exception_new(const char *name, const char *message);
