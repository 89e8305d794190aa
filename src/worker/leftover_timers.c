#include "worker/leftover_timers.h"

#include "worker/calls.h"
#include "worker/races.h"
#include "worker/timer_callbacks.h"
#include "worker/turn.h"

/*
 * How many timers in a row, each set by the last, are fired early in search of a call. The short
 * chain is for leftover timers, and for those that have gone past the run's timeout.
 */
enum {
    MAX_CHAIN_LENGTH = 1000,
    MAX_SHORT_CHAIN_LENGTH = 10
};

/* A shorter timer is more likely to put work off than to guard it, and costs little time. */
enum {
    MIN_GUARD_MS = 1000
};

static uint64_t return_us, last_sequence_before_return, last_sequence_at_return;

/* By timer id, each callback that may clear an interval, or is draining a queue. */
static JSValue clearers;
static size_t clearer_count;

void leftovers_install(void)
{
    clearers = JS_NewObjectProto(ctx, JS_NULL);
}

void leftovers_note_timer(uint32_t id, JSValueConst callback, bool repeats)
{
    if (has_old_ledger)
        return;
    if (callback_may_clear_interval(callback) || (repeats && callback_takes_from_queue(callback))) {
        JS_DefinePropertyValueUint32(ctx, clearers, id, JS_DupValue(ctx, callback), JS_PROP_C_W_E);
        clearer_count++;
    }
}

void leftovers_forget(uint32_t id)
{
    auto_atom JSAtom atom = JS_NewAtomUInt32(ctx, id);
    if (JS_HasProperty(ctx, clearers, atom) > 0) {
        JS_DeleteProperty(ctx, clearers, atom, 0);
        clearer_count--;
    }
}

void leftovers_note_return(uint64_t turn_end_us, uint64_t sequence_before, uint64_t sequence)
{
    return_us = turn_end_us;
    last_sequence_before_return = sequence_before;
    last_sequence_at_return = sequence;
}

/* A tick before the return does not count: the body may have filled the queue since. */
static bool follows_idle_tick(const struct timer *timer)
{
    return timer->sequence > last_sequence_at_return && timer->earlier_calls == calls_count() &&
           !calls_are_pending();
}

bool leftovers_is_endless(const struct timer *timer, JSValueConst callback)
{
    if (!body_has_returned)
        return false;
    bool is_draining = callback_takes_from_queue(callback) && !follows_idle_tick(timer);
    if (is_draining)
        return false;
    /* An interval whose queue is empty no longer counts as one that may end. */
    if (timer->interval_ms && !callback_may_clear_interval(callback))
        leftovers_forget(timer->id);
    return callback_repeats_for_ever(callback);
}

static bool is_guard(const struct timer *timer, JSValueConst callback)
{
    if (timer->interval || timer->sequence > last_sequence_before_return)
        return false;
    return timer->delay_ms >= script_limits.timeout_ms || callback_always_throws(callback);
}

/* As in `setTimeout(() => save().catch(reject)); resolve()`, which guards and polls nothing. */
static bool only_puts_work_off(const struct timer *timer, JSValueConst callback)
{
    bool may_guard = timer->delay_ms >= MIN_GUARD_MS && !timer->was_settled_at_start;
    return !may_guard && race_is_settled_for(callback) && !callback_sets_timer(callback);
}

enum leftover_kind leftovers_classify(const struct timer *timer, JSValueConst callback,
                                      bool interval_is_uncleared)
{
    if (is_guard(timer, callback))
        return LEFTOVER_GUARD;
    if (interval_is_uncleared)
        return leftovers_can_clear_interval() ? NOT_LEFTOVER : LEFTOVER_UNWANTED;
    if (race_has_left_behind(callback) && !only_puts_work_off(timer, callback))
        return LEFTOVER_UNWANTED;
    return NOT_LEFTOVER;
}

bool leftovers_ends_chain(const struct timer *timer, bool is_leftover)
{
    bool is_too_late = timer->due_us > return_us + (uint64_t)script_limits.timeout_ms * 1000;
    bool is_short = is_leftover || is_too_late;
    return timer->chain_length >= (is_short ? MAX_SHORT_CHAIN_LENGTH : MAX_CHAIN_LENGTH);
}

bool leftovers_can_clear_interval(void)
{
    auto_keys struct keys ids = { 0 };
    if (clearer_count == 0 || !keys_read(&ids, clearers, JS_GPN_STRING_MASK))
        return false;
    for (uint32_t i = 0; i < ids.count; i++) {
        auto_value JSValue callback = JS_GetProperty(ctx, clearers, ids.items[i].atom);
        if (!race_has_left_behind(callback))
            return true;
    }
    return false;
}
