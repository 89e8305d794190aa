/*
 * From a token to a run that is ready to replay. The token is authenticated first, and its scope is
 * compared before any record is read, so a caller who may not resume a run learns nothing of its
 * calls. No refusal here changes the store.
 *
 * A self-contained token is spent by going into the store, under its run's id. A ledger only grows,
 * so the token's is the start of the stored one from then on, and a second use resumes that.
 */
#include "base/text.h"
#include "base/time.h"
#include "protocol/worker.h"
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
    TAILQ_FOREACH(call, &ledger->in_state[CALL_INTERRUPTED], link) {
        call->covered_interruption = call->interruption_count;
        call->covers_question = call->interruption->kind == CORDON_INTERRUPTION_HOST;
    }
}

static int check_functions(const cordon_run *run, struct error *err)
{
    const struct ledger *ledger = &run->ledger;
    for (uint32_t index = 1; index <= ledger_call_count(ledger) && !ledger->end; index++) {
        const cordon_call *call = ledger_call(ledger, index);
        bool is_needed = !call->outcome || (call->started && !run->used_functions_may_be_missing);
        if (!is_needed)
            continue;
        if (!call->function)
            return fail(
                err, -EINVAL, "it %s the host function %.*s, which is missing or no longer %s",
                call->outcome ? "has used" : "waits for", SPAN_ARGS(call->request->text[TEXT_NAME]),
                call->request->kind == CALL_ASYNC ? "asynchronous" : "synchronous");
        /* A call that was screened out has its rejection in the same write as the call itself. */
        if (!call->request->text[TEXT_ARGUMENTS].len)
            return fail(err, -EBADMSG, "its ledger is damaged");
    }
    return 0;
}

/* The first `stored_len` of the ledger's bytes are in the store. `in` is past its spec. */
static int read_records(cordon_run *run, struct span bytes, struct reader in, size_t stored_len)
{
    struct ledger *ledger = &run->ledger;
    while (!reader_done(&in)) {
        struct record record;
        int rc = record_decode(&in, &record);
        if (rc < 0 || (rc = ledger_append(ledger, &record)) < 0)
            return rc;
        if (record.type == RECORD_CALL)
            run_adopt_call(run, ledger_call(ledger, ledger_call_count(ledger)));
        if (record.type == RECORD_FULFILLED || record.type == RECORD_REJECTED)
            ledger_call(ledger, record.call)->replayed = true;

        size_t read_len = bytes.len - in.rest.len;
        if (read_len <= stored_len)
            run->stored_records = ledger_record_count(ledger);
        if (read_len == run->sealed_ledger.len)
            run->handle.pause = ledger->pauses;
        if (record.type == RECORD_PAUSED && ledger->pauses == run->handle.pause)
            cover_waiting_calls(ledger);
    }
    return 0;
}

static int read_spec(cordon_run *run, struct span bytes, uint64_t expires_ms, struct error *err)
{
    if (wall_ms() >= expires_ms)
        return fail(err, -EINVAL, "its token has expired");
    int rc = spec_read(&run->ledger.spec, &(struct reader){ bytes });
    if (rc == -EPROTO)
        return fail(err, -EBADMSG, "it was paused by a later version of Cordon");
    if (rc < 0)
        return fail(err, rc, "its ledger is damaged");
    return check_scope(run, err);
}

/* Once the spec has been read. */
static int load_ledger(cordon_run *run, struct span bytes, size_t stored_len, struct error *err)
{
    const struct spec *spec = &run->ledger.spec;
    struct reader records = { span_skip(bytes, spec->encoded.len) };
    int rc = read_records(run, bytes, records, stored_len);
    if (rc < 0)
        return fail(err, rc, "its ledger is damaged");
    rc = check_functions(run, err);
    if (rc < 0)
        return rc;

    hex_encode(run->id, spec->id, RUN_ID_BYTES);
    limits_fill(&run->limits, &spec->limits);
    limits_fill(&run->limits, NULL);
    if (!run->max_age_ms)
        run->max_age_ms = spec->max_age_ms;
    run->replay_end = ledger_record_count(&run->ledger);
    return 0;
}

static int go_on(cordon_run *run, struct error *err)
{
    int applicable = resolutions_match(run, err);
    if (applicable < 0)
        return applicable;
    if (run->ledger.end || (ledger_is_paused(&run->ledger) && applicable == 0))
        run_repeat(run);
    else
        run_send_start(run);
    return 0;
}

/* The token's ledger is the longer one if the run has been on another machine meanwhile. */
static int choose_longer(struct span sealed, struct span stored, struct span *out,
                         struct error *err)
{
    if (memcmp(sealed.data, stored.data, MIN(sealed.len, stored.len)) != 0)
        return fail(err, -EINVAL,
                    "an earlier token of it was also used here, and the run then went another way");
    *out = stored.len >= sealed.len ? stored : sealed;
    return 0;
}

static int resume_stored(cordon_run *run, struct error *err)
{
    auto_buf struct buf stored = { 0 };
    int parts =
        ledger_rows_load(run->store, run_stored_id(run), &stored, &run->stored_expires_ms, err);
    if (parts < 0)
        return parts;

    struct span bytes = buf_span(&stored);
    int rc;
    if (run->sealed_ledger.len)
        rc = choose_longer(buf_span(&run->sealed_ledger), bytes, &bytes, err);
    else if (parts == 0)
        rc = fail(err, -EINVAL, "it is no longer in the store");
    else
        rc = read_spec(run, bytes, run->stored_expires_ms, err);
    if (rc < 0)
        return rc;

    rc = load_ledger(run, bytes, stored.len, err);
    if (rc < 0)
        return rc;
    run->stored_parts = (uint32_t)parts;

    rc = run_note_restore(run, err);
    if (rc < 0)
        return rc;
    return go_on(run, err);
}

void resume_try_claim(cordon_run *run)
{
    struct error err;
    int rc = run_lock_claim(run->store, run_stored_id(run), &run->claim, &err);
    if (rc == -EAGAIN) {
        if (monotonic_us() >= run->deadline_us)
            run_fail(run, CODE_IN_PROGRESS, "%s Resume it again later.", err.message);
        return;
    }
    if (rc == 0)
        rc = resume_stored(run, &err);
    if (rc < 0)
        refuse(run, rc, &err);
}

static int open_handle(cordon_run *run, struct span token, struct error *err)
{
    run->pause_token = PAUSE_GIVES_HANDLE;
    int rc = run_find_store(run, err);
    if (rc < 0)
        return rc;
    rc = handle_decode(token, store_handle_key(run->store), &run->handle, err);
    if (rc == 0)
        resume_try_claim(run);
    return rc;
}

static int unseal_ledger(cordon_run *run, struct span token, struct error *err)
{
    if (!run->secrets.len)
        return fail(err, -EINVAL, "its token is self-contained, and needs the secret that made it");
    struct buf *storage = &run->sealed_ledger;
    struct span bytes;
    int rc = token_unseal(token, buf_items(&run->secrets, struct span),
                          buf_count(&run->secrets, struct span), storage, &run->sealed_expires_ms,
                          &bytes, err);
    if (rc < 0)
        return rc;
    buf_drop_front(storage, storage->len - bytes.len);
    buf_add_span(&run->token, token);
    return run->token.failed ? fail_memory(err) : 0;
}

static int open_sealed(cordon_run *run, struct span token, struct error *err)
{
    run->pause_token = PAUSE_GIVES_SEALED_LEDGER;
    int rc = unseal_ledger(run, token, err);
    if (rc < 0)
        return rc;
    struct span bytes = buf_span(&run->sealed_ledger);
    rc = read_spec(run, bytes, run->sealed_expires_ms, err);
    if (rc < 0)
        return rc;

    if (run->has_reusable_tokens) {
        run->store = NULL;
        rc = load_ledger(run, bytes, 0, err);
        return rc < 0 ? rc : go_on(run, err);
    }
    memcpy(run->handle.run_id, run->ledger.spec.id, RUN_ID_BYTES);
    rc = run_find_store(run, err);
    if (rc == 0)
        resume_try_claim(run);
    return rc;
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
