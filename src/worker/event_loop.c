/*
 * Once the body has returned, the loop goes on while the script wants any of its calls. When only
 * timers are left, nothing from outside can come between them, so they are fired in order without
 * waiting. The host waits for a timer's true time only if it turns out to lead to a call.
 */
#include "worker/event_loop.h"

#include "base/text.h"
#include "worker/calls.h"
#include "worker/channel.h"
#include "worker/clock.h"
#include "worker/failure.h"
#include "worker/rejections.h"
#include "worker/result.h"
#include "worker/timers.h"
#include "worker/turn.h"

/* On the run's clock, when the last turn ended. Timers that are fired early take it forward. */
static uint64_t clock_us;

/* Hands the turn to the host. True if MSG_TIMER came back, and false if a call was answered. */
static bool receive_event(void)
{
    struct reader in;
    uint64_t wall_ms;
    enum message_type type = channel_receive(&in);
    require(read_u64(&in, &wall_ms) && read_u64(&in, &clock_us));
    clock_sync(wall_ms);
    timers_start(clock_us);
    turn_begin();
    if (type != MSG_TIMER)
        calls_settle(type, &in);
    return type == MSG_TIMER;
}

static bool wait_idle(uint64_t due_us, uint64_t delay_us)
{
    struct buf *out = channel_begin(MSG_IDLE);
    buf_add_u64(out, due_us);
    buf_add_u64(out, delay_us);
    channel_end();
    return receive_event();
}

/* Lets the host see to the calls that are under way. False if it has answered one instead. */
static bool wait_to_end(enum wire_ending ending)
{
    if (!calls_are_pending())
        return true;
    buf_add_u8(channel_begin(MSG_ENDING), (uint8_t)ending);
    channel_end();
    return receive_event();
}

/* ---- Errors that nothing catches ------------------------------------------------------------ */

static _Noreturn void fail_after_running_calls(JSValueConst error)
{
    calls_give_up_unwanted();
    require(wait_to_end(ENDING_THROW));
    failure_report(error);
}

/*
 * A guard is a timer that a script sets as a timeout. One that was never cleared throws, calls
 * `process.exit()`, or rejects a promise that nothing waits for any more. Other errors are bugs in
 * the script, or calls that failed.
 */
static bool is_error_of_guard(JSValueConst error)
{
    auto_buf struct buf name = { 0 };
    auto_buf struct buf message = { 0 };
    if (!JS_IsObject(error))
        return true;
    property_add_text(&name, error, "name");
    property_add_text(&message, error, "message");
    if (span_is(buf_span(&name), "ReferenceError"))
        return span_starts(buf_span(&message), "'process'");
    bool is_bug = text_among(buf_span(&name), "SyntaxError TypeError URIError");
    return !is_bug && !failure_is_from_call(error);
}

/* It takes `error`. */
static void handle_uncaught(JSValue error, bool may_be_from_guard)
{
    if (!may_be_from_guard || !is_error_of_guard(error))
        fail_after_running_calls(error);
    turn_warn(error, "A timer fired after the script had returned, and its error was ignored:");
    JS_FreeValue(ctx, error);
}

static void handle_exception(void)
{
    /* This may be a guard that is meant to end a run whose call hangs, so it waits for none. */
    if (!body_has_returned)
        failure_report(JS_GetException(ctx));
    if (turn.is_leftover)
        discard_exception();
    else
        handle_uncaught(JS_GetException(ctx), turn.may_be_guard);
}

static void handle_rejections(bool (*take)(struct rejection *out))
{
    for (struct rejection rejection; take(&rejection);)
        handle_uncaught(rejection.reason, rejection.may_be_from_guard);
}

static void handle_lost_rejections(void)
{
    rejections_mark_lost();
    handle_rejections(rejections_take_lost);
}

/* ---- Turns ---------------------------------------------------------------------------------- */

static void run_microtasks(void)
{
    JSContext *context;
    for (int rc; (rc = JS_ExecutePendingJob(JS_GetRuntime(ctx), &context)) != 0;) {
        if (rc < 0)
            handle_exception();
    }
}

static void run_answer(void)
{
    run_microtasks();
    calls_report_abandoned(WATCH_AFTER_ANSWER);
}

static void run_timer(bool (*fire)(void))
{
    calls_report_abandoned(WATCH_BEFORE_TIMER);
    if (!fire())
        handle_exception();
    run_microtasks();
    calls_report_abandoned(WATCH_AFTER_TIMER);
}

static bool fire_timer_early(void)
{
    return timers_fire_early(&clock_us);
}

static void take_next_turn(void)
{
    uint64_t due_us, delay_us;
    timers_next(&due_us, &delay_us);
    bool is_timer = wait_idle(due_us, delay_us);
    if (is_timer)
        run_timer(timers_fire);
    else
        run_answer();
}

/* Returns the body's value. */
static JSValue run_body(JSValueConst outcome)
{
    run_microtasks();
    while (JS_PromiseState(ctx, outcome) == JS_PROMISE_PENDING) {
        if (!has_old_ledger)
            handle_lost_rejections();
        /* When nothing can wake the script, an error that went unhandled is the likely reason. */
        struct rejection rejection;
        bool is_stuck = !timers_are_set() && !calls_are_pending();
        if (is_stuck && rejections_take_latest(&rejection))
            failure_report(rejection.reason);
        if (is_stuck && result_is_implicit()) {
            turn_warn(JS_UNDEFINED, "The promise of the script's last statement never settled.");
            return JS_UNDEFINED;
        }
        take_next_turn();
    }
    if (JS_PromiseState(ctx, outcome) == JS_PROMISE_REJECTED)
        failure_report(JS_PromiseResult(ctx, outcome));
    return JS_PromiseResult(ctx, outcome);
}

/* Stops at the first timer that leads to a call that the script wants. */
static void fire_timers_early(void)
{
    /* The delays that were set in the last turn start at a time that only the host knows. */
    if (!wait_idle(0, 0)) {
        run_answer();
        return;
    }
    timers_begin_early();
    size_t answer_count = calls_wanted_answer_count();
    while (timers_are_set() && answer_count == calls_wanted_answer_count()) {
        run_timer(fire_timer_early);
        handle_lost_rejections();
        if (calls_give_up_unwanted()) {
            turn_keep_delay();
            break;
        }
    }
    turn_begin();
}

static void run_remaining_work(JSValueConst value)
{
    size_t answers_when_read = SIZE_MAX;
    for (;;) {
        handle_lost_rejections();
        if (calls_give_up_unwanted()) {
            take_next_turn();
        } else if (answers_when_read != calls_wanted_answer_count()) {
            /* After the calls that may fill the value in, and before a guard can spoil it. */
            result_read(value);
            answers_when_read = calls_wanted_answer_count();
            run_microtasks();
        } else if (timers_are_set()) {
            fire_timers_early();
        } else {
            handle_rejections(rejections_take_oldest);
            if (wait_to_end(ENDING_RETURN))
                return;
            run_answer();
        }
    }
}

void event_loop_run(JSValueConst outcome)
{
    JSValue value = run_body(outcome);
    if (has_old_ledger) {
        result_read(value);
    } else {
        body_has_returned = true;
        timers_note_return();
        run_remaining_work(value);
        calls_warn_of_unfinished();
    }
    result_send();
}
