/*
 * What happens next in a run. The host acts only while the worker waits, so a call is never started
 * for a script that has already ended. Outcomes go first: one of them may end the script, and spare
 * the calls that are still queued.
 */
#include "base/time.h"
#include "protocol/worker.h"
#include "script/run.h"

enum {
    CLAIM_RETRY_US = 10 * 1000,
    TIMER_COST_BYTES = 128
};

uint64_t run_clock_us(const cordon_run *run)
{
    if (!run->live)
        return run->ledger.clock_us;
    return MIN(monotonic_us() - run->clock_origin_us, run->clock_stop_us);
}

void run_stop_clock(cordon_run *run)
{
    run->clock_stop_us = run_clock_us(run);
}

struct moment run_moment(const cordon_run *run)
{
    return (struct moment){ wall_ms(), run_clock_us(run), run->turn_end_us };
}

const struct record *run_replay_next(cordon_run *run)
{
    for (; run->replay_at < run->replay_end; run->replay_at++)
        if (record_is_replayed(ledger_record(&run->ledger, run->replay_at)))
            return ledger_record(&run->ledger, run->replay_at);
    if (!run->live && run->phase != RUN_ENDED) {
        run->live = true;
        run->clock_origin_us = monotonic_us() - run->ledger.clock_us;
        run_requeue_cut_off_calls(run);
        run_ask_after_restore(run);
        resolutions_apply(run);
    }
    return NULL;
}

void run_diverge(cordon_run *run, const char *instead)
{
    run_fail(run, CODE_PROTOCOL,
             "The replay diverged from the recorded run, so nothing was executed: the script %s.",
             instead);
}

static bool is_waiting(const cordon_run *run)
{
    return (run->phase == RUN_IDLE || run->phase == RUN_BLOCKED) && !run->suspension.code;
}

static cordon_call *blocking_call(const cordon_run *run)
{
    return run->phase == RUN_BLOCKED ? ledger_call(&run->ledger, run->calls_seen) : NULL;
}

static bool can_take(const cordon_run *run, const struct record *event)
{
    if (run->phase == RUN_BLOCKED)
        return event->call == run->calls_seen;
    return event->type == RECORD_DELIVERED || run->timer_due_us != NEVER || run->ending;
}

static void replay(cordon_run *run, const struct record *record)
{
    run->replay_at++;
    if (record->type == RECORD_PAUSED)
        return;
    if (record->type == RECORD_CALL)
        run_diverge(run, "left out a call");
    else if (!can_take(run, record))
        run_diverge(run, "waited for something else");
    else
        run_send_event(run, record);
}

static void send(cordon_run *run, enum record_type type, uint32_t call)
{
    struct record event = { (uint8_t)type, .call = call, .moment = run_moment(run) };
    /* Timers are the one thing that no other limit keeps a script from adding to its ledger. */
    uint32_t max_firings = run->limits.max_continuation_bytes / TIMER_COST_BYTES;
    if (type == RECORD_TIMER && run->ledger.timer_firings >= max_firings)
        run_fail(run, CODE_BRIDGE_LIMIT,
                 "The script's timers fired more often than maxContinuationBytes can record.");
    else if (run_record(run, &event))
        run_send_event(run, &event);
}

static cordon_call *next_finished(const cordon_run *run)
{
    /* Any result might make the script throw, and the question would be lost with the run. */
    if (run_has_unknown_outcome(run))
        return NULL;
    cordon_call *call = blocking_call(run);
    if (!call)
        return TAILQ_FIRST(&run->ledger.in_state[CALL_FINISHED]);
    return call->state == CALL_FINISHED ? call : NULL;
}

static cordon_call *first_wanted(const cordon_run *run)
{
    cordon_call *call = TAILQ_FIRST(&run->ledger.in_state[CALL_QUEUED]);
    while (call && call->given_up)
        call = TAILQ_NEXT(call, link);
    return call;
}

static cordon_call *next_queued(const cordon_run *run)
{
    if (run->ending || run->delay_end_us)
        return NULL;
    if (run->ledger.count_in_state[CALL_RUNNING] < run->limits.max_in_flight_bridge_requests)
        return first_wanted(run);
    cordon_call *call = blocking_call(run);
    return call && call->state == CALL_QUEUED ? call : NULL;
}

static bool needs_approval(const cordon_call *call)
{
    return call->function->flags & CORDON_APPROVAL && !call->approved;
}

static bool timer_due_by(const cordon_run *run, uint64_t clock)
{
    return run->phase == RUN_IDLE && run->timer_due_us <= clock && !run_has_unknown_outcome(run);
}

static bool awaits_running_calls(const cordon_run *run)
{
    return monotonic_us() < run_awaits_calls_until_us(run);
}

static bool wants_pause(const cordon_run *run)
{
    /* An unknown outcome stops the clock, so a delay could only end after the resume. */
    if (run->delay_end_us)
        return run_has_unknown_outcome(run);
    return run->ledger.count_in_state[CALL_INTERRUPTED] && !next_queued(run);
}

/* Returns false if the call may start. */
static bool ask_before_start(cordon_call *call)
{
    if (call_ask_if_restored(call) || call_ask_if_retry(call))
        return true;
    if (call_needs_outcome(call))
        call_ask_outcome(call, "It was still running when the run had to pause, and was cut off.");
    else if (needs_approval(call))
        call_ask(call, CORDON_INTERRUPTION_APPROVAL, span_of("{}"));
    else
        return false;
    return true;
}

/* Returns whether to look again. */
static bool step(cordon_run *run)
{
    if (run->ending == ENDING_THROW) {
        if (!awaits_running_calls(run))
            send(run, RECORD_TIMER, 0);
        return false;
    }
    run_withdraw_questions(run);
    if (run_clock_us(run) >= run->delay_end_us)
        run->delay_end_us = 0;
    if (run->delay_end_us) {
        if (wants_pause(run) && !awaits_running_calls(run))
            run_pause(run);
        return false;
    }

    cordon_call *call = next_finished(run);
    if (call) {
        bool timer_first = timer_due_by(run, call->finished_at_us);
        send(run, timer_first ? RECORD_TIMER : RECORD_DELIVERED, timer_first ? 0 : call->index);
        return false;
    }
    if ((call = next_queued(run)))
        return ask_before_start(call);

    /* A timer does not delay a pause, because the run's clock stops until the resume. */
    bool any_running = run->ledger.count_in_state[CALL_RUNNING];
    if (wants_pause(run) && !awaits_running_calls(run))
        run_pause(run);
    else if (timer_due_by(run, run_clock_us(run)) || (run->ending && !awaits_running_calls(run)))
        send(run, RECORD_TIMER, 0);
    else if (!any_running && run->timer_due_us == NEVER)
        run_fail(run, CODE_TIMEOUT,
                 "The script would wait for ever: it awaits a promise that nothing can settle.");
    return false;
}

/* It only waited for its other calls, and the question must not be lost with them. */
static bool was_about_to_pause(const cordon_run *run)
{
    if (!run->live || !is_waiting(run) || !run_has_unknown_outcome(run))
        return false;
    uint64_t asked_us = run->clock_origin_us + run->clock_stop_us;
    return asked_us < run->deadline_us;
}

void run_check_deadline(cordon_run *run)
{
    if (run->phase == RUN_ENDED || monotonic_us() < run->deadline_us)
        return;
    if (was_about_to_pause(run))
        run_pause(run);
    else
        run_fail(run, CODE_TIMEOUT, "The run timed out after %ums (timeoutMs).",
                 run->limits.timeout_ms);
}

static void queue_due_retries(cordon_run *run)
{
    if (run->next_retry_us == NEVER || monotonic_us() < run->next_retry_us)
        return;
    uint64_t now_us = monotonic_us();
    run->next_retry_us = NEVER;
    cordon_call *next = TAILQ_FIRST(&run->ledger.in_state[CALL_RUNNING]);
    for (cordon_call *call; (call = next);) {
        next = TAILQ_NEXT(call, link);
        if (call->retry_us > now_us) {
            run->next_retry_us = MIN(run->next_retry_us, call->retry_us);
        } else if (call->retry_us) {
            call->retry_us = 0;
            ledger_requeue(&run->ledger, call);
        }
    }
}

static bool awaits_any_answer(const cordon_run *run)
{
    const cordon_call *call;
    TAILQ_FOREACH(call, &run->ledger.in_state[CALL_RUNNING], link)
        if (call->handed_out)
            return true;
    return false;
}

void run_suspend(cordon_run *run, const char *code, const char *message)
{
    if (!run->stored_parts || !awaits_any_answer(run)) {
        run_stop(run, code, message);
    } else if (!run->suspension.code) {
        run->suspension.code = code;
        run->suspension.message = message;
    }
}

void run_advance(cordon_run *run)
{
    if (run->suspension.code && (!awaits_any_answer(run) || monotonic_us() >= run->deadline_us))
        run_stop(run, run->suspension.code, run->suspension.message);
    else if (run->phase == RUN_CLAIMING)
        resume_try_claim(run);
    else
        run_check_deadline(run);
    queue_due_retries(run);

    while (is_waiting(run)) {
        const struct record *record = run_replay_next(run);
        if (record)
            replay(run, record);
        else if (!is_waiting(run) || !step(run))
            break;
    }
}

/* The monotonic time at which the run's clock reads `clock_us`. */
static uint64_t when_clock_reads(const cordon_run *run, uint64_t clock_us)
{
    if (clock_us >= run->clock_stop_us)
        return NEVER;
    uint64_t clock = run_clock_us(run);
    return time_add(monotonic_us(), clock_us > clock ? clock_us - clock : 0);
}

uint64_t run_wake_us(const cordon_run *run)
{
    if (run->phase == RUN_ENDED)
        return NEVER;
    if (run->phase == RUN_CLAIMING)
        return monotonic_us() + CLAIM_RETRY_US;
    uint64_t wake_us = MIN(run->deadline_us, run->next_retry_us);
    if (!is_waiting(run))
        return wake_us;
    if (run->ending || wants_pause(run))
        wake_us = MIN(wake_us, MAX(run_awaits_calls_until_us(run), monotonic_us()));
    if (run->delay_end_us)
        return MIN(wake_us, when_clock_reads(run, run->delay_end_us));
    /* A call that the application has yet to take comes before any timer. */
    if (run->phase != RUN_IDLE || next_queued(run) || run_has_unknown_outcome(run))
        return wake_us;
    return MIN(wake_us, when_clock_reads(run, run->timer_due_us));
}

bool run_has_event(const cordon_run *run)
{
    if (run->phase == RUN_ENDED)
        return !run->end_told;
    return run->logs_told < buf_count(&run->logs, struct cordon_log) ||
           (is_waiting(run) && next_queued(run));
}

/* The start is durable before the application hears of the call. */
static bool start_call(cordon_run *run, cordon_call *call)
{
    bool started_before = call->started;
    call_warn_if_key_is_shared(call);
    if (!run_record(run, &(struct record){ RECORD_STARTED, .call = call->index }) ||
        !run_save(run)) {
        call->started = started_before;
        return false;
    }
    call->handed_out = true;
    call->handed_out_us = monotonic_us();
    return true;
}

bool run_take_event(cordon_run *run, struct cordon_event *event)
{
    *event = (struct cordon_event){ .run = run };
    run_advance(run);
    if (run->logs_told < buf_count(&run->logs, struct cordon_log)) {
        event->type = CORDON_EVENT_LOG;
        event->log = buf_items(&run->logs, struct cordon_log)[run->logs_told++];
        return true;
    }
    cordon_call *call = is_waiting(run) ? next_queued(run) : NULL;
    if (call && start_call(run, call)) {
        event->type = CORDON_EVENT_CALL;
        event->call = call;
        return true;
    }
    if (run->phase != RUN_ENDED || run->end_told)
        return false;

    while ((call = TAILQ_FIRST(&run->ledger.in_state[CALL_RUNNING]))) {
        ledger_requeue(&run->ledger, call);
        if (call->handed_out) {
            event->type = CORDON_EVENT_CANCEL;
            event->call = call;
            return true;
        }
    }
    event->type = CORDON_EVENT_END;
    return run->end_told = true;
}
