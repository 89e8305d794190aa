/* Writing an attempt to the store. */
#include "base/text.h"
#include "base/time.h"
#include "script/result_json.h"
#include "service/runs/attempt.h"
#include "store/audit.h"
#include "store/tenants.h"
#include "store/usage.h"
#include "tools/arguments.h"

enum {
    SUMMARY_BYTES = 120
};

static int add_row(const struct attempt *attempt, struct cordon_store *store, const char *owner,
                   struct run_row row, struct error *err)
{
    /* With its first write, so that a suspension either waits for the run or refuses it. */
    int rc = tenant_row_check_active(store, attempt->tenant, err);
    if (rc < 0)
        return rc;

    const struct run_spec *spec = &attempt->spec;
    auto_buf struct buf request = { 0 };
    run_spec_encode(spec, &request);
    if (request.failed)
        return fail_memory(err);

    struct traceparent trace = trace_context_encode(&attempt->trace);
    struct span title = buf_span(spec->file_name.len ? &spec->file_name : &spec->source);
    row.tenant = span_of(attempt->tenant);
    row.created_by = span_of(attempt->actor);
    row.summary = utf8_cut(text_trim(title), SUMMARY_BYTES);
    row.file_name = buf_span(&spec->file_name);
    row.owner = span_of(owner);
    row.created_ms = attempt->created_ms;
    row.trace_parent = span_of(trace.text);
    row.request = buf_span(&request);
    row.stored_bytes = request.len + row.outcome.len + row.calls.len + attempt->events.len;
    rc = run_row_add(store, &row, err);
    if (rc < 0)
        return rc;

    struct period moment = { attempt->created_ms, attempt->created_ms };
    rc = usage_rows_add(store, attempt->tenant, moment, &(struct usage_amounts){ .runs = 1 }, err);
    if (rc < 0)
        return rc;

    struct audit_entry entry = { attempt->tenant, attempt->actor, "run.create", attempt->id };
    return audit_row_add(store, &entry, err);
}

static int save_row(const struct attempt *attempt, struct cordon_store *store, const char *owner,
                    struct span ledger_id, struct error *err)
{
    const struct run_outcome *outcome = &attempt->outcome;
    if (outcome->json.failed || outcome->calls.failed)
        return fail_memory(err);

    struct run_row row = { .id = span_of(attempt->id),
                           .ledger = ledger_id,
                           .state = outcome->state,
                           .epoch = attempt->epoch,
                           .outcome = buf_span(&outcome->json),
                           .calls = buf_span(&outcome->calls) };
    if (attempt_has_row(attempt))
        return run_row_update(store, &row, err);
    return add_row(attempt, store, owner, row, err);
}

static int save_events(const struct attempt *attempt, struct cordon_store *store, struct error *err)
{
    if (!attempt->events.len && !attempt->events.failed)
        return 0;

    auto_buf struct buf events = { 0 };
    struct reader in = { buf_span(&attempt->events) };
    for (struct run_event event; timeline_next(&in, &event);)
        buf_add(&events, &event, sizeof(event));
    if (events.failed || attempt->events.failed)
        return fail_memory(err);
    return run_event_rows_add(store, span_of(attempt->id), buf_items(&events, struct run_event),
                              buf_count(&events, struct run_event), err);
}

static int add_approval(const struct attempt *attempt, const struct cordon_call_info *call,
                        struct cordon_store *store, struct error *err)
{
    auto_buf struct buf shown = { 0 };
    bool is_question = call->interruption_kind == CORDON_INTERRUPTION_HOST;
    struct approval approval = {
        .tenant = span_of(attempt->tenant),
        .created_ms = wall_ms(),
        .expires_ms = wall_ms() + attempt->approval_ms,
        .action = span_of(call->name),
        .run = span_of(attempt->id),
        .interruption = span_of(call->interruption_id),
        .reason = span_of(interruption_kinds[call->interruption_kind]),
        .call = call->index,
        .line = call->line,
        .arguments = arguments_show(call, &shown),
        .payload = span_of(is_question ? call->payload : NULL),
    };
    char id[ID_SIZE];
    return approval_row_add(store, &approval, id, err);
}

static int add_approvals(const struct attempt *attempt, struct cordon_store *store,
                         struct error *err)
{
    const struct cordon_result *result = cordon_run_result(attempt->run);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < result->interruption_count; i++)
        rc = add_approval(attempt, cordon_call_info(result->interruptions[i]), store, err);
    return rc;
}

static int save_end(const struct attempt *attempt, struct cordon_store *store, struct error *err)
{
    bool is_paused = attempt->outcome.state == RUN_STATE_PAUSED;
    int rc = approval_rows_close_run(store, attempt->id, !is_paused, err);
    if (rc < 0)
        return rc;

    /* The ledger of one that has ended has its tools' answers, which nothing needs any more. */
    if (is_paused)
        rc = add_approvals(attempt, store, err);
    else
        rc = run_row_drop_ledger(store, attempt->id, err);
    if (rc < 0)
        return rc;
    return run_row_measure(store, attempt->id, err);
}

/* A run counts with its memory limit, as it does in the quota. */
static int save_usage(const struct attempt *attempt, struct cordon_store *store, struct error *err)
{
    const struct attempt_meter *from = &attempt->metered, *to = &attempt->metering;
    if (!attempt->run)
        return 0;

    struct period period = { from->time_ms, to->time_ms };
    struct usage_amounts amounts = {
        .cpu_us = to->cpu_us - from->cpu_us,
        .memory_mib_ms = usage_mib_ms(attempt->limits.memory_limit_bytes, period),
    };
    return usage_rows_add(store, attempt->tenant, period, &amounts, err);
}

int attempt_save(const struct attempt *attempt, struct cordon_store *store, const char *owner,
                 struct error *err)
{
    int rc = save_row(attempt, store, owner, span_of(""), err);
    if (rc < 0)
        return rc;

    rc = save_usage(attempt, store, err);
    if (rc < 0)
        return rc;

    rc = save_events(attempt, store, err);
    /* One whose row is new has no approvals and no ledger, and has been measured. */
    if (rc < 0 || !attempt_has_ended(attempt) || !attempt_has_row(attempt))
        return rc;
    return save_end(attempt, store, err);
}

int attempt_save_part(const struct attempt *attempt, struct cordon_store *store, const char *owner,
                      const struct ledger_part *part, struct error *err)
{
    int rc = save_row(attempt, store, owner, part->row.id, err);
    if (rc < 0)
        return rc;

    rc = save_events(attempt, store, err);
    if (rc < 0)
        return rc;
    return ledger_rows_append(store, part, true, err);
}
