/* What woke the script for its current turn. The calls and timers that it makes inherit this. */
#pragma once

#include "worker/engine.h"

struct turn {
    uint32_t interval; /* The interval whose tick this is, or follows from. Zero if none. */
    bool in_timer_callback;
    JSValueConst callback; /* The timer's, while `in_timer_callback` is set. */
    /* Nothing waits for this turn, which only shows what call it would make. It prints nothing. */
    bool is_leftover;
    bool is_leftover_guard; /* It stays a leftover, whatever the script does next. */
    /* The body has returned, and this timer's callback can make no call. */
    bool may_be_guard;
    /* For a timer that is fired early: when it was due, and how many in a row led to it. */
    uint64_t due_us;
    uint32_t chain_length;
};

extern struct turn turn;
extern bool body_has_returned;

void turn_install(void);

void turn_begin(void);
void turn_begin_early(uint64_t due_us, uint32_t chain_length, bool is_leftover);

/* The turn takes the answer to a call that this interval's tick made. */
void turn_continue_tick(uint32_t interval, bool is_leftover);

/* If the turn has come early, has the host wait for its true time before it starts a call. */
void turn_keep_delay(void);

/* Adds a warning to the run's log, with `detail` after it unless that is undefined. */
void turn_warn(JSValueConst detail, const char *format, ...) __attribute__((format(printf, 2, 3)));
