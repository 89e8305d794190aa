/* A timer, and a binary heap of them in a struct buf, with the one that is due first on top. */
#pragma once

#include "base/buf.h"

struct timer {
    uint64_t due_us; /* Holds the delay until the timer's turn has ended. */
    uint64_t sequence;
    uint64_t earliest_wall_us;
    uint32_t id;
    uint32_t interval_ms; /* Zero if it fires once. */
    uint32_t interval;    /* Its own id if it repeats, or that of the interval that set it, or 0. */
    uint32_t chain_length;
    uint32_t delay_ms;
    size_t earlier_calls;      /* How many the script had made when the timer before it fired. */
    bool was_settled_at_start; /* As race_is_settled_for() said when its delay began. */
};

void timer_heap_push(struct buf *heap, struct timer timer);

/* The heap must not be empty. */
struct timer timer_heap_pop(struct buf *heap);
