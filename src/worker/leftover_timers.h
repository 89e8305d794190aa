/*
 * The rules for timers that are still set when a script's body has returned. Some do work that the
 * script wants, such as draining a queue. Others are leftovers, such as a timeout that was never
 * cleared or a heartbeat, and must neither keep the run alive nor start a call.
 *
 * In each function, `callback` is the timer's.
 */
#pragma once

#include "worker/engine.h"
#include "worker/timer_heap.h"

void leftovers_install(void);

/* These two are called when a timer is set, and when it is cleared or has fired. */
void leftovers_note_timer(uint32_t id, JSValueConst callback, bool repeats);
void leftovers_forget(uint32_t id);

/*
 * Called when the body returns, with the end of the turn before, the sequence number of the last
 * timer that had been set by then, and that of the last timer of all.
 */
void leftovers_note_return(uint64_t turn_end_us, uint64_t sequence_before, uint64_t sequence);

/* After the body has returned: whether it sets itself again for ever, and drains no queue. */
bool leftovers_is_endless(const struct timer *timer, JSValueConst callback);

enum leftover_kind {
    NOT_LEFTOVER,
    /* It was set before something that the body waited for, and throws or is due too late. */
    LEFTOVER_GUARD,
    /* It belongs to an interval that nothing clears, or settles a promise that nobody wants. */
    LEFTOVER_UNWANTED,
};

enum leftover_kind leftovers_classify(const struct timer *timer, JSValueConst callback,
                                      bool interval_is_uncleared);

/* Whether so many timers in a row have led to this one that it is to be dropped. */
bool leftovers_ends_chain(const struct timer *timer, bool is_leftover);

/* Whether the callback of any timer that still has a use may call clearInterval(). */
bool leftovers_can_clear_interval(void);
