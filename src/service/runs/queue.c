/* Taking up the runs that are only in the store: those that are queued, or that were cut off. */
#include "base/log.h"
#include "service/runs/retries.h"
#include "service/runs/scheduler.h"
#include "store/audit.h"

struct run_name {
    char tenant[NAME_SIZE], id[OBJECT_ID_SIZE];
};

static struct run_name *find_followed(struct scheduler *scheduler, const char *id)
{
    buf_each(&scheduler->followed, struct run_name, run)
        if (strcmp(run->id, id) == 0)
            return run;
    return NULL;
}

void queue_follow(struct scheduler *scheduler, const char *id)
{
    if (!scheduler->only_tenant || find_followed(scheduler, id))
        return;
    struct run_name run;
    COPY_TEXT(run.tenant, scheduler->only_tenant->name);
    COPY_TEXT(run.id, id);
    buf_add(&scheduler->followed, &run, sizeof(run));
}

static void queue_unfollow(struct scheduler *scheduler, const char *id)
{
    struct buf *followed = &scheduler->followed;
    struct run_name *run = find_followed(scheduler, id);
    if (!run)
        return;
    *run = buf_items(followed, struct run_name)[buf_count(followed, struct run_name) - 1];
    buf_truncate(followed, followed->len - sizeof(*run));
}

void queue_give_back(struct scheduler *scheduler, const struct attempt *attempt)
{
    struct run_row row = { span_of(attempt->id), .state = RUN_STATE_QUEUED,
                           .epoch = attempt->epoch };
    struct error err;
    queue_unfollow(scheduler, attempt->id);
    if (run_row_update(scheduler->context.store, &row, &err) < 0)
        log_message("error", "run", attempt->id, err.message);
}

/* A stored run, as the next attempt at it. */
struct stored_run {
    struct scheduler *scheduler;
    const char *id;
    struct tenant tenant;
    enum run_state state, ledger_state;
    bool is_ready;
    struct attempt *attempt;
    bool has_bad_spec;
    struct error why;
    int rc;
};

static void stored_run_free(struct stored_run *stored)
{
    attempt_free(&stored->attempt);
}

static bool is_ready(struct scheduler *scheduler, const struct run_row *row)
{
    const struct service *service = scheduler->context.service;
    if (scheduler_find(scheduler, row->id) || retry_is_waiting(row->id))
        return false;
    if (row->state != RUN_STATE_RUNNING)
        return row->state == RUN_STATE_QUEUED;
    /* Someone may be resuming it with its token. */
    if (!row->owner.len && row->ledger.len)
        return !run_lock_is_taken(scheduler->context.store, row->ledger);
    return span_is(row->owner, service->owner) || !scheduler_is_alive(service, row->owner);
}

static bool read_stored(const struct run_row *row, void *data)
{
    struct stored_run *stored = data;
    auto_run_spec struct run_spec spec;
    stored->state = row->state;
    stored->ledger_state = row->ledger_state;
    stored->is_ready = is_ready(stored->scheduler, row);
    stored->has_bad_spec = run_spec_decode(row->request, &spec, &stored->why) < 0;
    struct attempt *attempt = stored->attempt = attempt_new(stored->id, &stored->tenant, &spec);
    if (!attempt) {
        stored->rc = fail_memory(&stored->why);
        return false;
    }
    attempt->is_saved = true;
    attempt->epoch = row->epoch;
    attempt->trace = trace_context_decode(row->trace_parent);
    stored->rc =
        run_token_add(stored->scheduler->context.store, row, &attempt->token, &stored->why);
    return false;
}

static int load(struct stored_run *stored, const char *tenant, struct error *err)
{
    const struct scheduler *scheduler = stored->scheduler;
    int rc = 0;
    if (scheduler->only_tenant)
        stored->tenant = *scheduler->only_tenant;
    else
        rc = tenant_row_find(scheduler->context.store, tenant, &stored->tenant, err);
    if (rc < 0)
        return rc;

    rc = run_row_find(scheduler->context.store, tenant, stored->id, true, read_stored, stored, err);
    if (rc == 0 && stored->rc < 0)
        return fail(err, stored->rc, "%s", stored->why.message);
    return rc;
}

static int write_claim(struct cordon_store *store, void *data, struct error *err)
{
    const struct stored_run *stored = data;
    const struct attempt *attempt = stored->attempt;
    struct run_row row = { span_of(attempt->id), .state = stored->state, .epoch = attempt->epoch };
    return run_row_claim(store, &row, stored->scheduler->context.service->owner, err);
}

/* From then on, the store refuses whatever an earlier owner writes. */
static int claim(struct stored_run *stored, struct error *err)
{
    int rc = context_write(&stored->scheduler->context, write_claim, stored, err);
    if (rc == 0)
        stored->attempt->epoch++;
    return rc;
}

/* For a suspended tenant: a run that nobody is driving is shown as queued. */
static int hold_back(const struct stored_run *stored, struct error *err)
{
    struct run_row row = { span_of(stored->id), .state = RUN_STATE_QUEUED,
                           .epoch = stored->attempt->epoch };
    if (stored->state == RUN_STATE_QUEUED)
        return 0;
    int rc = run_row_update(stored->scheduler->context.store, &row, err);
    return rc == ERR_STALE_EPOCH ? 0 : rc;
}

static int take_up(struct scheduler *scheduler, const struct run_name *run, struct error *err)
{
    auto_with(stored_run_free) struct stored_run stored = { scheduler, run->id };
    int rc = load(&stored, run->tenant, err);
    if (rc < 0 || !stored.is_ready)
        return rc;
    if (stored.tenant.suspended_ms)
        return hold_back(&stored, err);

    if (!scheduler->only_tenant)
        rc = attempt_admit(stored.attempt, scheduler->context.store, &stored.tenant, err);
    if (rc < 0)
        return rc;

    rc = assignment_acquire(scheduler->context.service, run->tenant, &stored.attempt->assignment,
                            err);
    if (rc < 0)
        return rc;

    rc = claim(&stored, err);
    if (rc < 0)
        return rc == ERR_STALE_EPOCH ? 0 : rc;

    if (stored.has_bad_spec)
        attempt_fail(stored.attempt, "RUN_ERROR", stored.why.message);
    scheduler_begin(scheduler, take_pointer(&stored.attempt));
    return 0;
}

struct run_search {
    struct scheduler *scheduler;
    struct buf ready; /* Of struct run_name. */
    enum run_state last_state;
};

static bool note_run(const struct run_row *row, void *data)
{
    struct run_search *search = data;
    struct run_name run;
    COPY_SPAN(run.tenant, row->tenant);
    COPY_SPAN(run.id, row->id);
    search->last_state = row->state;
    if (is_ready(search->scheduler, row))
        buf_add(&search->ready, &run, sizeof(run));
    return true;
}

/* From the last, since each that has ended is taken off the list. */
static int search_followed(struct run_search *search, struct error *err)
{
    struct scheduler *scheduler = search->scheduler;
    for (size_t i = buf_count(&scheduler->followed, struct run_name); i-- > 0;) {
        struct run_name run = buf_items(&scheduler->followed, struct run_name)[i];
        int rc = run_row_find(scheduler->context.store, run.tenant, run.id, false, note_run, search,
                              err);
        if (rc < 0 && rc != ERR_NOT_FOUND)
            return rc;
        if (rc < 0 || run_state_has_ended(search->last_state))
            queue_unfollow(scheduler, run.id);
    }
    return 0;
}

static int search_tenant(struct run_search *search, const char *name, struct error *err)
{
    struct scheduler *scheduler = search->scheduler;
    struct tenant tenant;
    int rc = tenant_row_find(scheduler->context.store, name, &tenant, err);
    if (rc < 0)
        return rc;
    if (tenant.suspended_ms)
        scheduler_put_off(scheduler, name);
    return run_rows_list_due(scheduler->context.store, name, note_run, search, err);
}

void queue_poll(struct assignment *assignment)
{
    struct scheduler *scheduler = assignment->scheduler;
    assignment->has_backlog = false;
    if (scheduler->is_stopping || scheduler->context.service->is_shutting_down)
        return;

    struct run_search search = { scheduler };
    struct error err;
    int rc = scheduler->only_tenant ? search_followed(&search, &err)
                                    : search_tenant(&search, assignment->tenant, &err);
    if (rc < 0)
        log_message("error", "run", NULL, err.message);

    auto_buf struct buf ready = search.ready;
    buf_each(&ready, const struct run_name, run) {
        rc = take_up(scheduler, run, &err);
        assignment->has_backlog = rc == ERR_OVER_QUOTA;
        if (assignment->has_backlog)
            break;
        if (rc < 0 && rc != ERR_NOT_FOUND)
            log_message("error", "run", run->id, err.message);
    }
}

void queue_on_poll_time(int fd, short events, void *data)
{
    struct scheduler *scheduler = data;
    struct service *service = scheduler->context.service;
    evtimer_add(scheduler->poll_timer, &(struct timeval){ .tv_usec = POLL_EVERY_MS * 1000L });

    auto_assignment struct assignment *assignment = NULL;
    struct error err;
    if (!scheduler->is_stopping && approvals_expire(service, &err) < 0)
        log_message("error", "expiry", NULL, err.message);
    if (assignment_acquire(service, scheduler->only_tenant->name, &assignment, &err) == 0)
        queue_poll(assignment);
}

static int abort_stored(struct stored_run *stored, struct error *err)
{
    const struct context *context = &stored->scheduler->context;
    int rc = claim(stored, err);
    if (rc < 0)
        return rc;

    retry_forget(stored->id);
    attempt_fail(stored->attempt, "RUN_ABORTED", "The run was aborted.");
    return attempt_save(stored->attempt, context->store, context->service->owner, err);
}

int queue_cancel(struct scheduler *scheduler, const char *tenant, const char *id, const char *actor,
                 struct error *err)
{
    auto_with(stored_run_free) struct stored_run stored = { scheduler, id };
    struct attempt *attempt = scheduler_find(scheduler, span_of(id));
    bool was_under_way = attempt && strcmp(attempt->tenant, tenant) == 0;
    if (was_under_way)
        scheduler_abort(scheduler, attempt);

    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(scheduler->context.store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = load(&stored, tenant, err);
    if (rc < 0 || !stored.attempt)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    bool has_ended = run_state_has_ended(stored.state) || run_state_has_ended(stored.ledger_state);
    if (has_ended && !(was_under_way && stored.state == RUN_STATE_FAILED))
        return 0;

    struct audit_entry entry = { tenant, actor, "run.cancel", id };
    rc = audit_row_add(scheduler->context.store, &entry, err);
    if (rc == 0 && !has_ended)
        rc = abort_stored(&stored, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}
