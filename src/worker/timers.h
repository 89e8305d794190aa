/*
 * setTimeout and its kin. A worker cannot tell how long its turn takes, so a delay counts from the
 * end of the turn that set it, which the host measures and reports with the next message.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void timers_install(void);

/* Called once the script's body has returned. */
void timers_note_return(void);

bool timers_were_used(void);

/* The two fields of MSG_IDLE. */
void timers_next(uint64_t *due_us, uint64_t *delay_us);

/* Starts the delays that were set in the last turn. */
void timers_start(uint64_t turn_end_us);

bool timers_are_set(void);

/* Runs the earliest timer. False if its callback threw. */
bool timers_fire(void);

/* Begins a series of timers_fire_early(). */
void timers_begin_early(void);

/*
 * Runs the earliest timer without waiting for it, and takes `clock_us` forward to when it was due.
 * Timers that go on setting each other are dropped in the end. False if the callback threw.
 */
bool timers_fire_early(uint64_t *clock_us);

/* Whether the script has yet to clear this interval. Zero is none. */
bool timers_is_uncleared(uint32_t interval);

/* The interval ticks no more, but still counts as uncleared. */
void timers_stop(uint32_t interval);
