/*
 * setTimeout and its kin. A worker cannot tell how long its turn takes, so a delay counts from the
 * end of the turn that set it, which the host measures and reports with the next message.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void timers_install(void);

/* The two fields of MSG_IDLE. */
void timers_next(uint64_t *due_us, uint64_t *delay_us);

/* Starts the delays that were set in the last turn. */
void timers_start(uint64_t turn_end_us);

/* Runs the earliest timer. False if its callback threw. */
bool timers_fire(void);
