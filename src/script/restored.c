/*
 * A store that has been restored from a backup has forgotten all that its runs did after that. Any
 * call of such a run may have had its effect, also one that the backup knows nothing of. So each is
 * an unknown outcome before it starts, until the run ends.
 *
 * An idempotent call is exempt only if the backup has it, and nobody was being asked about it. A
 * later one may have other arguments this time, such as the time of day, and so another key.
 */
#include "protocol/worker.h"
#include "script/run.h"
#include "store/restores.h"

static struct record restore_record(uint64_t restored_ms)
{
    return (struct record){ RECORD_RESTORED, .moment.wall_ms = restored_ms };
}

/* Gives zero if no restore has affected the run. */
static int find_restore(const cordon_run *run, uint64_t *restored_ms, struct error *err)
{
    if (run->stored_parts)
        return restore_find_by_ledger(run->store, run_stored_id(run), restored_ms, err);

    /* A self-contained token that seems unused. The record of its use may be what was lost. */
    return restore_find_after(run->store, run->ledger.spec.started_ms, restored_ms, err);
}

int run_note_restore(cordon_run *run, struct error *err)
{
    if (run->ledger.end)
        return 0;

    uint64_t restored_ms;
    int rc = find_restore(run, &restored_ms, err);
    if (rc < 0 || !restored_ms || restored_ms == run->ledger.restored_ms)
        return rc;

    struct record record = restore_record(restored_ms);
    return ledger_append(&run->ledger, &record) < 0 ? fail_memory(err) : 0;
}

void run_continue_row(cordon_run *run, const char *id)
{
    uint64_t restored_ms;
    struct error err;
    if (restore_find_by_run(run->store, id, &restored_ms, &err) < 0) {
        run_stop(run, CODE_ERROR, err.message);
    } else if (restored_ms) {
        struct record record = restore_record(restored_ms);
        run_record(run, &record);
    }
    run->changed(run);
}

bool call_ask_if_restored(cordon_call *call)
{
    bool loads_module = call->request->kind >= CALL_RESOLVE;
    if (call->doubt == DOUBT_NONE || loads_module)
        return false;

    if (call->doubt == DOUBT_UNLESS_IDEMPOTENT && call_is_idempotent(call)) {
        /* If this try fails, the one that was lost may still have had its effect. */
        call->unknown_tries = MAX(call->unknown_tries, 1U);
        return false;
    }
    call_ask_outcome(call, "The run was restored from a backup, and may have made this call after "
                           "the backup was taken.");
    return true;
}

void run_ask_after_restore(cordon_run *run)
{
    if (!run->ledger.restored_ms)
        return;

    /* At once, before a result or a timer lets the script end with the question unasked. */
    for (uint32_t index = 1; index <= ledger_call_count(&run->ledger); index++) {
        cordon_call *call = ledger_call(&run->ledger, index);
        bool was_waiting = call->state == CALL_QUEUED && call->interruption;
        if (was_waiting || call->state == CALL_RUNNING)
            call_ask_if_restored(call);
    }
}
