#include "service/runs/attempt.h"

#include "base/time.h"
#include "script/storage.h"
#include "script/token.h"
#include "service/runs/scheduler.h"

#define AUDIENCE "cordon serve"
/* How long a run that has its decisions can wait for a scheduler. */
#define SLACK_MS (UINT64_C(365) * 86400 * 1000)

enum {
    /*
     * The scheduler holds a run's history, and on a resume about three copies. So this keeps those
     * within what the run is charged, and short enough for the scheduler's one thread to load.
     */
    HISTORY_DIVISOR = 4,
    MAX_HISTORY_BYTES = 32 * 1024 * 1024
};

struct attempt *attempt_new(const char *id, const struct tenant *tenant, struct run_spec *spec)
{
    struct attempt *attempt = malloc(sizeof(*attempt));
    if (!attempt)
        return NULL;
    *attempt = (struct attempt){ .created_ms = wall_ms(),
                                 .approval_ms = tenant->approval_ms,
                                 .spec = *spec,
                                 .limits = run_spec_limits(spec, tenant),
                                 .outcome.state = RUN_STATE_RUNNING,
                                 .save_by_us = NEVER };
    *spec = (struct run_spec){ 0 };
    COPY_TEXT(attempt->id, id);
    COPY_TEXT(attempt->tenant, tenant->name);
    return attempt;
}

void attempt_free(struct attempt **place)
{
    auto_free struct attempt *attempt = take_pointer(place);
    if (!attempt)
        return;
    if (attempt->load.runs)
        quota_return(attempt->tenant, attempt->load);
    spans_end_attempt(attempt);
    cordon_run_free(attempt->run);
    toolset_release(&attempt->toolset);
    assignment_release(&attempt->assignment);
    run_spec_free(&attempt->spec);
    run_outcome_free(&attempt->outcome);
    buf_free(&attempt->token);
    buf_free(&attempt->events);
}

int attempt_admit(struct attempt *attempt, struct cordon_store *store, const struct tenant *tenant,
                  struct error *err)
{
    struct load load = { .runs = 1, .memory_bytes = attempt->limits.memory_limit_bytes };
    int rc = quota_admit(store, tenant, load, err);
    if (rc == 0)
        attempt->load = load;
    return rc;
}

int run_token_add(struct cordon_store *store, const struct run_row *row, struct buf *token,
                  struct error *err)
{
    struct handle handle = { .pause = (uint32_t)row->pauses };
    memcpy(handle.run_id, row->ledger.data, MIN(row->ledger.len, sizeof(handle.run_id)));
    return row->ledger.len ? handle_encode(token, store_handle_key(store), &handle, err) : 0;
}

struct decisions {
    struct buf resolutions; /* Of struct cordon_resolution, whose texts are its own. */
    bool has_expired_unknown_outcome;
};

static struct cordon_resolution resolution_of(const struct approval *approval)
{
    struct cordon_resolution resolution = { span_copy(approval->interruption), CORDON_DENY };
    struct span value = approval->note;
    if (span_is(approval->state, "expired"))
        value = span_of("nobody answered in time");
    if (span_is(approval->state, "approved"))
        resolution.decision = approval->value.len ? CORDON_RESOLVE : CORDON_APPROVE;
    if (resolution.decision == CORDON_RESOLVE)
        value = approval->value;
    resolution.value = span_copy(value);
    return resolution;
}

static bool add_decision(const struct approval *approval, void *data)
{
    struct decisions *decisions = data;
    if (span_is(approval->state, "pending"))
        return true;
    /* To a script, a denial means that the call had no effect, and that it may try again. */
    decisions->has_expired_unknown_outcome |=
        span_is(approval->state, "expired") && span_is(approval->reason, "unknown-outcome");
    struct cordon_resolution resolution = resolution_of(approval);
    buf_add(&decisions->resolutions, &resolution, sizeof(resolution));
    if (!resolution.interruption_id || !resolution.value || decisions->resolutions.failed)
        abort();
    return true;
}

static void decisions_free(struct decisions *decisions)
{
    buf_each(&decisions->resolutions, struct cordon_resolution, resolution) {
        free((char *)resolution->interruption_id);
        free((char *)resolution->value);
    }
    buf_free(&decisions->resolutions);
}

static struct cordon_run_options options_of(struct attempt *attempt)
{
    const struct run_spec *spec = &attempt->spec;
    return (struct cordon_run_options){
        .source = buf_span(&spec->source).data,
        .file_name = spec->file_name.len ? spec->file_name.data : NULL,
        .locale = spec->locale.data,
        .time_zone = spec->time_zone.data,
        .language = spec->language,
        .source_type = spec->source_type,
        .input = spec->input.len ? spec->input.data : NULL,
        .limits = attempt->limits,
        .max_age_ms = attempt->approval_ms + SLACK_MS,
        .audience = AUDIENCE,
        .context = attempt->tenant,
        .continuation = attempt->token.data,
        .data = attempt,
        .max_history_bytes = MIN(attempt->limits.memory_limit_bytes / HISTORY_DIVISOR + 1,
                                 (uint32_t)MAX_HISTORY_BYTES),
        .functions_may_be_missing = true,
    };
}

int attempt_begin(struct attempt *attempt, cordon_runtime *runtime, cordon_store *store,
                  const struct buf *functions, struct error *err)
{
    auto_with(decisions_free) struct decisions decisions = { 0 };
    struct approval_query query = { .run = attempt->id, .only_unapplied = true, .is_brief = true };
    bool is_resume = attempt->token.len;
    int rc = is_resume ? approval_rows_list(store, &query, add_decision, &decisions, err) : 0;
    if (rc < 0)
        return rc;
    if (decisions.has_expired_unknown_outcome) {
        attempt_fail(attempt, "RUN_ABORTED",
                     "Nobody said in time whether a call that was cut off had its effect.");
        return 0;
    }

    struct cordon_run_options options = options_of(attempt);
    options.store = store;
    options.functions = buf_items(functions, struct cordon_function);
    options.function_count = buf_count(functions, struct cordon_function);
    options.resolutions = buf_items(&decisions.resolutions, struct cordon_resolution);
    options.resolution_count = buf_count(&decisions.resolutions, struct cordon_resolution);
    timeline_add(attempt, is_resume ? "resumed" : "started", NULL);
    spans_begin_attempt(attempt);
    attempt->metered.time_ms = wall_ms();

    struct cordon_error error;
    rc = cordon_run_start(runtime, &options, &attempt->run, &error);
    if (rc == -EINVAL)
        attempt_fail(attempt, "RUN_ERROR", error.message);
    else if (rc < 0)
        return fail(err, rc, "%s", error.message);
    else if (attempt->is_saved && !is_resume)
        run_continue_row(attempt->run, attempt->id);
    return 0;
}
