/* Writing a run's ledger to a store: the caller's, or else the default one. */
#include "base/base64.h"
#include "base/time.h"
#include "script/run.h"

#include <errno.h>

struct span run_stored_id(const cordon_run *run)
{
    return (struct span){ (const char *)run->handle.run_id, RUN_ID_BYTES };
}

const char *cordon_run_handle(cordon_run *run)
{
    struct error err;
    if (run->stored_parts && !run->handle_text.len &&
        handle_encode(&run->handle_text, store_handle_key(run->store), &run->handle, &err) < 0)
        buf_free(&run->handle_text);
    return run->handle_text.data;
}

int run_find_store(cordon_run *run, struct error *err)
{
    return run->store ? 0 : run->open_default_store(run, &run->store, err);
}

static struct ledger_row row_of(const struct ledger *ledger, uint64_t max_age_ms)
{
    uint64_t now_ms = wall_ms();
    return (struct ledger_row){ .id = { (const char *)ledger->spec.id, RUN_ID_BYTES },
                                .file_name = ledger->spec.file_name,
                                .state = span_of(ledger_state_name(ledger)),
                                .pauses = ledger->pauses,
                                .updated_ms = now_ms,
                                .expires_ms = time_add(now_ms, max_age_ms) };
}

static int append(cordon_run *run, const struct ledger_part *part, struct error *err)
{
    if (!run->append_hook)
        return ledger_rows_append(run->store, part, false, err);

    size_t count = ledger_record_count(&run->ledger);
    const struct record *last =
        count > run->stored_records ? ledger_record(&run->ledger, count - 1) : NULL;
    bool is_start = last && last->type == RECORD_STARTED;
    return run->append_hook(run, part, is_start ? ledger_call(&run->ledger, last->call) : NULL,
                            err);
}

static int save(cordon_run *run, struct error *err)
{
    const struct ledger *ledger = &run->ledger;
    auto_buf struct buf part = { 0 };
    if (run->stored_parts == 0)
        buf_add_span(&part, buf_span(&ledger->spec.encoded));
    ledger_encode(&part, ledger, run->stored_records);
    if (part.failed)
        return fail_memory(err);

    /* While any self-contained token of the run is valid, the row shows that it is spent. */
    struct ledger_row row = row_of(ledger, run->max_age_ms);
    row.expires_ms = MAX(row.expires_ms, run->sealed_expires_ms);
    row.expires_ms = MAX(row.expires_ms, run->stored_expires_ms);

    int rc = run->claim < 0 ? run_lock_claim(run->store, row.id, &run->claim, err) : 0;
    if (rc < 0)
        return rc;
    rc = append(run, &(struct ledger_part){ row, run->stored_parts, buf_span(&part) }, err);
    if (rc < 0)
        return rc;
    run->stored_parts++;
    run->stored_records = ledger_record_count(ledger);
    run->stored_expires_ms = row.expires_ms;
    return 0;
}

bool run_save(cordon_run *run)
{
    struct error err;
    if (run->phase != RUN_ENDED && run->store && save(run, &err) < 0) {
        error_format(&err, 0, "The run could not be recorded, so it was stopped: %s", err.message);
        run_stop(run, CODE_ERROR, err.message);
    }
    return run->phase != RUN_ENDED;
}

int run_store_bare_ledger(cordon_store *store, struct span token, struct buf *handle,
                          struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    auto_with(ledger_free) struct ledger ledger;
    ledger_init(&ledger);
    bool is_decoded = base64_decode(&bytes, token, BASE64_URL);
    if (!is_decoded || bytes.failed || ledger_read(&ledger, buf_span(&bytes)) < 0)
        return fail(err, -EBADMSG, "the run's ledger cannot be read");

    struct ledger_part part = { row_of(&ledger, ledger.spec.max_age_ms), 0, buf_span(&bytes) };
    int rc = ledger_rows_append(store, &part, false, err);
    if (rc < 0)
        return rc;
    struct handle made = { .pause = ledger.pauses };
    memcpy(made.run_id, ledger.spec.id, RUN_ID_BYTES);
    return handle_encode(handle, store_handle_key(store), &made, err);
}
