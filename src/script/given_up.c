/*
 * The calls that a script has given up on as it ends, such as the losers of a race. They are not
 * started, and nobody is asked to approve them. One that is running is cut off when the attempt
 * ends. That leaves its effect unknown, so it first gets a moment to finish.
 */
#include "base/time.h"
#include "protocol/worker.h"
#include "script/run.h"

enum {
    GRACE_US = 1000 * 1000,
    /* What a script that waits to end needs of its time limit in order to do so. */
    ENDING_RESERVE_US = 100 * 1000
};

static bool has_unknown_outcome(const cordon_call *call)
{
    return call->interruption->kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME;
}

void call_set_given_up(cordon_call *call, bool given_up)
{
    call->given_up = given_up;
    call->given_up_us = monotonic_us();
    call->run->has_given_up = true;
}

/* The monotonic time until which the attempt waits for this running call. */
static uint64_t awaited_until_us(const cordon_run *run, const cordon_call *call)
{
    uint64_t latest_us = run->deadline_us - ENDING_RESERVE_US;
    if (call->abandoned_from && call_is_idempotent(call))
        return 0;
    if (call->has_waiting_retry)
        return latest_us;
    if (!call->given_up)
        return run->ending == ENDING_THROW ? latest_us : NEVER;
    if (call_is_idempotent(call))
        return 0;
    return MIN(call->given_up_us + GRACE_US, latest_us);
}

uint64_t run_awaits_calls_until_us(const cordon_run *run)
{
    uint64_t until_us = 0;
    const cordon_call *call;
    TAILQ_FOREACH(call, &run->ledger.in_state[CALL_RUNNING], link) {
        until_us = MAX(until_us, awaited_until_us(run, call));
        if (until_us == NEVER)
            break;
    }
    return until_us;
}

bool run_has_unknown_outcome(const cordon_run *run)
{
    const cordon_call *call;
    TAILQ_FOREACH(call, &run->ledger.in_state[CALL_INTERRUPTED], link) {
        if (has_unknown_outcome(call))
            return true;
    }
    return false;
}

void run_withdraw_questions(cordon_run *run)
{
    if (!run->has_given_up)
        return;
    cordon_call *next = TAILQ_FIRST(&run->ledger.in_state[CALL_INTERRUPTED]);
    for (cordon_call *call; (call = next);) {
        next = TAILQ_NEXT(call, link);
        if (call->given_up && !has_unknown_outcome(call))
            run_record(run, &(struct record){ RECORD_WITHDRAWN, .call = call->index });
    }
}

void run_requeue_cut_off_calls(cordon_run *run)
{
    cordon_call *next = TAILQ_FIRST(&run->ledger.in_state[CALL_RUNNING]);
    for (cordon_call *call; (call = next);) {
        next = TAILQ_NEXT(call, link);
        if (call->was_cut_off) {
            call->unknown_tries = call_is_idempotent(call);
            ledger_requeue(&run->ledger, call);
        }
    }
}

bool call_needs_outcome(const cordon_call *call)
{
    return call->was_cut_off && !call_is_idempotent(call);
}

static bool is_in_doubt(const cordon_call *call)
{
    if (call_is_idempotent(call) || call->request->kind >= CALL_RESOLVE)
        return false;
    if (call->state == CALL_INTERRUPTED)
        return has_unknown_outcome(call);
    return call->state == CALL_RUNNING || call->was_cut_off;
}

void run_warn_of_cut_off_calls(cordon_run *run)
{
    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++) {
        const cordon_call *call = ledger_call(&run->ledger, index);
        if (is_in_doubt(call))
            call_warn(call, "was cut off when the run ended. It may have had its effect, so "
                            "find out before you make it again.");
    }
}
