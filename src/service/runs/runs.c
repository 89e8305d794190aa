#include "base/text.h"
#include "base/time.h"
#include "service/runs/scheduler.h"

#include <limits.h>
#include <openssl/sha.h>

/* With an idempotency key, the id is made of that and the tenant. */
static int choose_id(const struct caller *caller, struct span idempotency_key,
                     char id[OBJECT_ID_SIZE], struct error *err)
{
    int rc = object_id_new("run", id, err);
    if (rc < 0 || !idempotency_key.len)
        return rc;

    auto_buf struct buf text = { 0 };
    uint8_t digest[SHA256_DIGEST_LENGTH];
    buf_printf(&text, "%s %.*s", caller->tenant.name, SPAN_ARGS(idempotency_key));
    if (text.failed || !SHA256((const uint8_t *)text.data, text.len, digest))
        return fail_memory(err);
    char *digits = strchr(id, '_') + 1;
    hex_encode(digits, digest, strlen(digits) / 2);
    return 0;
}

/* Through a spec, since an earlier version stored the request as it came. */
static bool encode_stored_spec(const struct run_row *row, void *json)
{
    auto_run_spec struct run_spec spec;
    struct error ignored;
    if (run_spec_decode(row->request, &spec, &ignored) == 0)
        run_spec_encode(&spec, json);
    return false;
}

/* Returns 1 if this run is stored, with the same spec. */
static int find_repeat(const struct context *context, const char *id, const struct run_spec *spec,
                       struct error *err)
{
    auto_buf struct buf stored = { 0 };
    int rc = run_row_find(context->store, context->caller->tenant.name, id, true,
                          encode_stored_spec, &stored, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    auto_buf struct buf given = { 0 };
    run_spec_encode(spec, &given);
    if (given.failed || stored.failed)
        return fail_memory(err);
    if (!span_equal(buf_span(&given), buf_span(&stored)))
        return fail(err, ERR_IDEMPOTENCY_KEY_REUSED, "that key names a run with another spec");
    return 1;
}

static int admit(const struct context *context, struct attempt *attempt, struct error *err)
{
    const struct tenant *tenant = &context->caller->tenant;
    if (context->service->is_shutting_down)
        return fail(err, ERR_SHUTTING_DOWN, "the server is stopping");
    if (!caller_has_quotas(context->caller))
        return 0;

    /* One reading, since each starts without the pages that the last one had. */
    auto_transaction struct transaction reading = store_begin_reading(context->store);
    int rc = quota_check(context->store, tenant, (struct load){ .snapshot_bytes = 1 }, err);
    if (rc < 0)
        return rc;
    return attempt_admit(attempt, context->store, tenant, err);
}

int runs_submit(struct service *service, const struct caller *caller,
                struct run_submission *submission, struct run_watch *watch, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    rc = run_spec_check(&submission->spec, &caller->tenant, err);
    if (rc < 0)
        return rc;

    char id[OBJECT_ID_SIZE];
    rc = choose_id(caller, submission->idempotency_key, id, err);
    if (rc < 0)
        return rc;

    rc = run_watch_start(watch, id, err);
    if (rc == 0 && submission->idempotency_key.len)
        rc = find_repeat(&context, id, &submission->spec, err);
    if (rc != 0)
        return MIN(rc, 0);

    auto_attempt struct attempt *attempt = attempt_new(id, &caller->tenant, &submission->spec);
    if (!attempt)
        return fail_memory(err);
    COPY_TEXT(attempt->actor, caller->actor);
    attempt->has_chosen_id = submission->idempotency_key.len;
    attempt->is_awaited = submission->is_awaited;
    attempt->is_stored_only_if_it_calls = submission->is_stored_only_if_it_calls;
    attempt->trace = caller->trace;
    trace_context_ensure(&attempt->trace);
    rc = admit(&context, attempt, err);
    if (rc < 0)
        return rc;

    context_close(&context);
    rc = assignment_acquire(service, attempt->tenant, &attempt->assignment, err);
    if (rc < 0)
        return rc;

    scheduler_submit(take_pointer(&attempt));
    return 1;
}

int runs_follow(struct service *service, const struct caller *caller, struct run_watch *watch,
                struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    rc = run_row_find(context.store, caller->tenant.name, watch->id, false, NULL, NULL, err);
    if (rc < 0)
        return rc;

    rc = run_watch_clear(watch, err);
    if (rc < 0)
        return rc;
    return scheduler_follow(service, caller, watch->id, err);
}

int runs_cancel(struct service *service, const struct caller *caller, const char *id,
                struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc = run_row_find(context.store, caller->tenant.name, id, false, NULL, NULL, err);
    if (rc < 0)
        return rc;
    return scheduler_cancel(service, caller, id, err);
}

int runs_abandon(struct service *service, const struct caller *caller,
                 const struct run_watch *watch, struct error *err)
{
    return scheduler_cancel(service, caller, watch->id, err);
}

struct reading {
    const struct run_reader *reader;
    bool goes_on, is_paused;
};

static bool screen_run(const struct run_row *row, void *data)
{
    struct reading *reading = data;
    const struct run_reader *reader = reading->reader;
    reading->goes_on = !reader->wants_body || reader->wants_body(row, reader->data);
    return false;
}

static bool read_run(const struct run_row *row, void *data)
{
    struct reading *reading = data;
    reading->goes_on = reading->reader->on_run(row, reading->reader->data);
    reading->is_paused = row->state == RUN_STATE_PAUSED;
    return false;
}

static int read_stored(const struct context *context, const char *id,
                       const struct run_reader *reader, struct error *err)
{
    struct cordon_store *store = context->store;
    auto_transaction struct transaction moment = store_begin_reading(store);
    struct reading reading = { reader };
    const char *tenant = context->caller->tenant.name;
    int rc = run_row_find(store, tenant, id, false, screen_run, &reading, err);
    if (rc < 0 || !reading.goes_on)
        return rc;

    rc = run_row_find(store, tenant, id, true, read_run, &reading, err);
    if (rc < 0 || !reading.goes_on)
        return rc;

    if (reader->on_log)
        rc = run_event_rows_list(store, id, true, 0, reader->on_log, reader->data, err);
    if (rc < 0 || !reading.is_paused || !reader->on_pending_approval)
        return rc;

    struct approval_query query = { .run = id, .only_pending = true, .page.is_ascending = true };
    return approval_rows_list(store, &query, reader->on_pending_approval, reader->data, err);
}

static void read_unstored(const struct run_outcome *outcome, const struct run_reader *reader)
{
    struct run_row row = { .state = outcome->state,
                           .outcome = buf_span(&outcome->json),
                           .calls = buf_span(&outcome->calls) };
    if (!reader->on_run(&row, reader->data) || !reader->on_log)
        return;

    struct reader in = { buf_span(&outcome->events) };
    for (struct run_event event; timeline_next(&in, &event);)
        if (span_is(event.type, "log"))
            reader->on_log(&event, reader->data);
}

int runs_read(struct service *service, const struct caller *caller, struct run_watch *watch,
              const struct run_reader *reader, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    if (!watch->has_unstored_outcome)
        return read_stored(&context, watch->id, reader, err);
    read_unstored(&watch->unstored_outcome, reader);
    return 0;
}

static bool read_state(const struct run_row *row, void *state)
{
    *(enum run_state *)state = row->state;
    return false;
}

int runs_list_events(struct service *service, const struct caller *caller, const char *id,
                     uint64_t after, run_event_fn *visit, void *data, enum run_state *state,
                     struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc = run_row_find(context.store, caller->tenant.name, id, false, read_state, state, err);
    if (rc < 0)
        return rc;
    return run_event_rows_list(context.store, id, false, after, visit, data, err);
}

int runs_list(struct service *service, const struct caller *caller, enum run_state state,
              struct page page, run_row_fn *visit, void *data, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;
    return run_rows_list(context.store, caller->tenant.name, state, page, visit, data, err);
}

struct lister {
    const struct context *context;
    void (*visit)(const struct run_listing *run, void *data);
    void *data;
    struct error *err;
    int rc;
};

/* No scheduler has it, but its token can be used without one. */
static void describe_unowned(const struct context *context, struct run_listing *run)
{
    const struct run_row *row = run->row;
    if (row->ledger_state != RUN_STATE_ANY)
        run->state = row->ledger_state;
    if (run->state == RUN_STATE_RUNNING)
        run->is_cut_off = !row->ledger.len || !run_lock_is_taken(context->store, row->ledger);
}

static bool list_one(const struct run_row *row, void *data)
{
    struct lister *lister = data;
    auto_buf struct buf token = { 0 };
    lister->rc = run_token_add(lister->context->store, row, &token, lister->err);
    if (lister->rc < 0)
        return false;

    char id[MAX(2 * RUN_ID_BYTES + 1, OBJECT_ID_SIZE)];
    if (row->id.len)
        COPY_SPAN(id, row->id);
    else
        hex_encode(id, row->ledger.data, MIN(row->ledger.len, (size_t)RUN_ID_BYTES));
    struct run_listing run = { row, id, token.data, row->state };
    if (row->state == RUN_STATE_RUNNING &&
        !scheduler_is_alive(lister->context->service, row->owner))
        describe_unowned(lister->context, &run);
    lister->visit(&run, lister->data);
    return true;
}

int runs_list_all(struct service *service, const struct caller *caller,
                  void (*visit)(const struct run_listing *run, void *data), void *data,
                  struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;

    struct lister lister = { &context, visit, data, err };
    rc = run_rows_list_all(context.store, list_one, &lister, err);
    return rc < 0 ? rc : lister.rc;
}

int runs_delete_expired(struct service *service, const struct caller *caller, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_OPERATE, err);
    if (rc < 0)
        return rc;
    return ledger_rows_prune(context.store, wall_ms(), INT_MAX, err);
}
