/*
 * A script's own timeout makes it stop waiting for a call, but does not stop the call. If the
 * script then tries again, the tool has two calls where the author meant one. So a retry gets the
 * first try's key, and is put to a person unless it is idempotent.
 *
 * The worker says which calls are abandoned. One that lies gains nothing: a script may always make
 * a call twice.
 */
#include "protocol/worker.h"
#include "script/run.h"

#include <stdio.h>

void call_set_waiting(cordon_call *call, uint8_t waiting)
{
    call->is_unwanted = waiting != WAITING_GOES_ON;
    call->abandoned_from = waiting == WAITING_TIMED_OUT ? call->run->calls_linked + 1 : 0;
}

static cordon_call *find_earlier_try(const cordon_call *call)
{
    cordon_call *earlier = call->previous_identical;
    if (!earlier)
        return NULL;
    if (!call->is_unwanted)
        return earlier->abandoned_from ? earlier : NULL;

    /* Work that was abandoned goes on, and has come to a step that its retry has already taken. */
    const cordon_call *answered = call->run->answered_call;
    bool was_overtaken = answered && answered->abandoned_from && !earlier->is_unwanted &&
                         earlier->index >= answered->abandoned_from;
    return was_overtaken ? earlier : NULL;
}

void run_link_retries(cordon_run *run)
{
    while (run->calls_linked < run->calls_seen) {
        cordon_call *call = ledger_call(&run->ledger, ++run->calls_linked);
        call->earlier_try = find_earlier_try(call);
        if (call->earlier_try)
            call->earlier_try->was_retried = true;
    }
}

const char *call_idempotency_key(const cordon_call *call)
{
    while (call->earlier_try)
        call = call->earlier_try;
    return call->key;
}

void call_warn_if_key_is_shared(const cordon_call *call)
{
    if (!call->earlier_try || call->started || !call_is_idempotent(call))
        return;
    call_warn(call,
              "repeats call %u after the script's own timeout, so it has the same "
              "idempotency key.",
              call->earlier_try->index);
}

void run_warn_of_unseen_effect(cordon_run *run)
{
    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++) {
        const cordon_call *call = ledger_call(&run->ledger, index);
        bool has_succeeded = call->outcome && call->outcome->type == RECORD_FULFILLED;
        if (!call->abandoned_from || call->was_retried || !has_succeeded ||
            call_is_idempotent(call))
            continue;
        call_warn(call, "succeeded, although the script's own timeout made it stop waiting. "
                        "Do not make it again.");
        return;
    }
}

static bool may_have_had_effect(const cordon_call *call)
{
    return call->started && !(call->outcome && call->outcome->type == RECORD_REJECTED);
}

bool call_ask_if_retry(cordon_call *call)
{
    if (call->started || call->approved || call_is_idempotent(call))
        return false;
    cordon_call *earlier = call->earlier_try;
    while (earlier && !may_have_had_effect(earlier))
        earlier = earlier->earlier_try;
    if (!earlier)
        return false;

    char cause[160];
    snprintf(cause, sizeof(cause),
             "The script's own timeout made it stop waiting for call %u. This is its retry, with "
             "the same arguments.",
             earlier->index);
    earlier->has_waiting_retry = true;
    call_ask_outcome(call, cause);
    return true;
}
