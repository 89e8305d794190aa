/* The time and the random numbers that a script sees. Both come from the host alone. */
#pragma once

#include "protocol/worker.h"

void clock_install(void);
void clock_seed(const uint8_t seed[WIRE_SEED_BYTES]);

uint64_t clock_wall_us(void);

/* Reads the clock for a script. Each such reading moves it forward. */
uint64_t clock_read_us(void);

/* The clock never goes back. */
void clock_advance_to(uint64_t wall_us);

/* Takes the host's time. */
void clock_sync(uint64_t wall_ms);
