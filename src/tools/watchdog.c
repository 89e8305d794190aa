#include "tools/watchdog.h"

#include "base/time.h"
#include "tools/tools.h"

#include <inttypes.h>

enum {
    /* A younger call may be working as usual, in a run whose limit is just too short. */
    MIN_HUNG_US = 5000000
};

static bool set_due(struct watchdog *watchdog, uint64_t due_us)
{
    uint64_t wait_us = due_us - MIN(due_us, monotonic_us());
    struct timeval wait = { (time_t)(wait_us / 1000000), (suseconds_t)(wait_us % 1000000) };
    watchdog->due_us = due_us;
    return evtimer_add(watchdog->timer, &wait) == 0;
}

/* The run cannot pause while another call is under way, so those get half of what time is left. */
static void shorten_other_deadlines(const struct watchdog *hung)
{
    uint64_t due_us = hung->run_deadline_us - PAUSE_MARGIN_US / 2;
    struct watchdog *other;
    LIST_FOREACH(other, &hung->runner->watchdogs, link) {
        if (other->run != hung->run || other->due_us <= due_us)
            continue;
        error_format(&other->cause, 0,
                     "the call was ended just before the run's timeout, so that the run could "
                     "pause for another call that had hung");
        other->is_for_run = false;
        set_due(other, due_us);
    }
}

static void on_due(evutil_socket_t fd, short what, void *data)
{
    struct watchdog *watchdog = data;
    watchdog->has_fired = true;
    if (watchdog->is_for_run)
        shorten_other_deadlines(watchdog);
    watchdog->on_hung(watchdog->data);
}

/* NEVER for a call that is harmless to repeat, or that will be too young to have hung. */
static uint64_t hung_at_us(const struct cordon_call_info *call, uint64_t now_us)
{
    if (call->flags & CORDON_IDEMPOTENT)
        return NEVER;
    if (call->deadline_us < now_us + MIN_HUNG_US + PAUSE_MARGIN_US)
        return NEVER;
    return call->deadline_us - PAUSE_MARGIN_US;
}

bool watchdog_start(struct watchdog *watchdog, struct tool_runner *runner, cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    watchdog->timer = evtimer_new(runner->base, on_due, watchdog);
    if (!watchdog->timer)
        return false;
    watchdog->runner = runner;
    watchdog->run = info->run;
    watchdog->run_deadline_us = info->deadline_us;
    watchdog->due_us = NEVER;
    LIST_INSERT_HEAD(&runner->watchdogs, watchdog, link);

    const struct tool *tool = info->function_data;
    uint64_t now_us = monotonic_us();
    uint64_t hung_us = hung_at_us(info, now_us);
    uint64_t timeout_us = now_us + tool->timeout_seconds * 1000000;
    if (tool->timeout_seconds && timeout_us < hung_us) {
        error_format(&watchdog->cause, 0,
                     "the command was ended after %" PRIu64 " s (timeoutSeconds)",
                     tool->timeout_seconds);
        return set_due(watchdog, timeout_us);
    }
    if (hung_us == NEVER)
        return true;
    error_format(&watchdog->cause, 0,
                 "the call had no answer after %" PRIu64 " s, and was ended just before the run's "
                 "timeout",
                 (hung_us - now_us) / 1000000);
    watchdog->is_for_run = true;
    return set_due(watchdog, hung_us);
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (!watchdog->timer)
        return;
    event_free(take_pointer(&watchdog->timer));
    LIST_REMOVE(watchdog, link);
}
