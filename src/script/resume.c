/*
 * From a token to a run that is ready to replay. The token is authenticated first, and its scope is
 * compared before any record is read, so a caller who may not resume a run learns nothing of its
 * calls. No refusal here changes the store.
 */
#include "base/text.h"
#include "base/time.h"
#include "script/limits.h"
#include "script/run.h"

#include <errno.h>

static void refuse(cordon_run *run, int rc, const struct error *err)
{
    if (rc == -ENOMEM)
        run_out_of_memory(run);
    else
        run_fail(run, rc == -EBADMSG || rc == -EINVAL ? CODE_PROTOCOL : CODE_ERROR,
                 "The run cannot be resumed: %s.", err->message);
}

static int check_scope(cordon_run *run, struct error *err)
{
    const struct spec *was = &run->ledger.spec, *is = &run->offered;
    const char *other = !span_equal(was->audience, is->audience)                      ? "audience"
                        : !span_equal(was->context, is->context)                      ? "context"
                        : run->source_offered && !span_equal(was->source, is->source) ? "source"
                        : was->loader && (was->loader != is->loader ||
                                          !span_equal(was->loader_identity, is->loader_identity))
                            ? "module loader"
                            : NULL;
    if (other)
        return fail(err, -EINVAL, "it started with a different %s", other);
    return functions_grant(&run->functions, was->functions, err);
}

static void cover_waiting_calls(struct ledger *ledger)
{
    cordon_call *call;
    TAILQ_FOREACH(call, &ledger->in_state[CALL_INTERRUPTED], link)
        call->covered_interruption = call->interruption_count;
}

static int read_records(cordon_run *run, struct reader *in, struct error *err)
{
    struct ledger *ledger = &run->ledger;
    while (!reader_done(in)) {
        struct record record;
        int rc = record_decode(in, &record);
        if (rc < 0 || (rc = ledger_append(ledger, &record)) < 0)
            return rc;
        if (record.type == RECORD_CALL)
            run_adopt_call(run, ledger_call(ledger, ledger_call_count(ledger)));
        if (record.type == RECORD_FULFILLED || record.type == RECORD_REJECTED)
            ledger_call(ledger, record.call)->replayed = true;
        if (record.type == RECORD_PAUSED &&
            (run->store ? ledger->pauses == run->handle.pause : reader_done(in)))
            cover_waiting_calls(ledger);
    }

    /* A call that was screened out has its rejection in the same write as the call itself. */
    for (uint32_t index = 1; index <= ledger_call_count(ledger); index++) {
        const cordon_call *call = ledger_call(ledger, index);
        if (!call->outcome && !call->function && run->functions.may_be_missing)
            return fail(err, -EINVAL, "it waits for the host function %.*s, which is missing",
                        SPAN_ARGS(call->request->text[TEXT_NAME]));
        if (!call->outcome && (!call->function || !call->request->text[TEXT_ARGUMENTS].len))
            return -EBADMSG;
    }
    return 0;
}

static int read_ledger(cordon_run *run, struct span bytes, uint64_t expires_ms, struct error *err)
{
    struct reader in = { bytes };
    struct spec *spec = &run->ledger.spec;
    if (wall_ms() >= expires_ms)
        return fail(err, -EINVAL, "its token has expired");
    int rc = spec_read(spec, &in);
    if (rc == 0 && (rc = check_scope(run, err)) < 0)
        return rc;
    if (rc == -EPROTO)
        return fail(err, -EBADMSG, "it was paused by a later version of Cordon");
    if (rc < 0 || (rc = read_records(run, &in, err)) < 0)
        return rc == -EINVAL ? rc : fail(err, rc, "its ledger is damaged");

    hex_encode(run->id, spec->id, RUN_ID_BYTES);
    limits_fill(&run->limits, &spec->limits);
    limits_fill(&run->limits, NULL);
    if (!run->max_age_ms)
        run->max_age_ms = spec->max_age_ms;
    run->replay_end = run->stored_records = ledger_record_count(&run->ledger);
    return 0;
}

static int resume_ledger(cordon_run *run, struct span token, struct error *err)
{
    int applicable = resolutions_match(run, err);
    if (applicable < 0)
        return applicable;
    if (run->ledger.end || (ledger_is_paused(&run->ledger) && applicable == 0))
        run_repeat(run, token);
    else
        run_send_start(run);
    return 0;
}

static int resume_stored(cordon_run *run, struct span id, struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    uint64_t expires_ms = 0;
    int parts = runs_load(run->store, id, &bytes, &expires_ms, err);
    if (parts == 0)
        return fail(err, -EINVAL, "it is no longer in the store");
    int rc = parts < 0 ? parts : read_ledger(run, buf_span(&bytes), expires_ms, err);
    if (rc < 0)
        return rc;
    run->stored_parts = (uint32_t)parts;
    return resume_ledger(run, span_of(""), err);
}

void resume_try_claim(cordon_run *run)
{
    struct span id = { (const char *)run->handle.run_id, RUN_ID_BYTES };
    struct error err;
    int rc = runs_claim(run->store, id, &run->claim, &err);
    if (rc == -EAGAIN) {
        if (monotonic_us() >= run->deadline_us)
            run_fail(run, CODE_IN_PROGRESS,
                     "Another process is still running this run. Resume it again later.");
    } else if (rc < 0 || (rc = resume_stored(run, id, &err)) < 0) {
        refuse(run, rc, &err);
    }
}

static int open_handle(cordon_run *run, struct span token, struct error *err)
{
    if (!run->store)
        return fail(err, -EINVAL, "its token is a handle, which needs the store that issued it");
    int rc = handle_decode(token, store_handle_key(run->store), &run->handle, err);
    if (rc == 0)
        resume_try_claim(run);
    return rc;
}

static int open_sealed(cordon_run *run, struct span token, struct error *err)
{
    if (!run->secrets.len)
        return fail(err, -EINVAL, "its token is self-contained, and needs the secret that made it");
    /* Such a run cannot move into a store: each copy of its token would be a new run there. */
    run->store = NULL;

    auto_buf struct buf storage = { 0 };
    struct span bytes;
    uint64_t expires_ms;
    int rc =
        token_unseal(token, buf_items(&run->secrets, struct span),
                     buf_count(&run->secrets, struct span), &storage, &expires_ms, &bytes, err);
    if (rc == 0)
        rc = read_ledger(run, bytes, expires_ms, err);
    return rc < 0 ? rc : resume_ledger(run, token, err);
}

void resume_begin(cordon_run *run, struct span token)
{
    /* Until the ledger is open, only the caller's limits are known. */
    struct cordon_limits limits = run->limits;
    limits_fill(&limits, NULL);
    run->deadline_us = monotonic_us() + (uint64_t)limits.timeout_ms * 1000;

    struct error err;
    int rc = token_kind_of(token, &err);
    if (rc == TOKEN_HANDLE)
        rc = open_handle(run, token, &err);
    else if (rc == TOKEN_SEALED && token.len > limits.max_continuation_bytes)
        rc = fail(&err, -EINVAL, "its token exceeds the %u byte size limit (maxContinuationBytes)",
                  limits.max_continuation_bytes);
    else if (rc == TOKEN_SEALED)
        rc = open_sealed(run, token, &err);
    if (rc < 0)
        refuse(run, rc, &err);
}
