#include "service/approvals/approvals.h"

#include "base/json.h"
#include "base/text.h"
#include "base/time.h"
#include "service/context.h"
#include "store/audit.h"
#include "store/images.h"
#include "store/runs.h"

enum {
    MAX_AUDITED_URL_BYTES = 200
};

int approvals_list(struct service *service, const struct caller *caller,
                   struct approval_query query, approval_fn *visit, void *data, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    rc =
        query.tenant ? tenant_row_find(context.store, query.tenant, &(struct tenant){ 0 }, err) : 0;
    if (rc < 0)
        return rc;

    query.tenant = caller_tenant(caller) ?: query.tenant;
    return approval_rows_list(context.store, &query, visit, data, err);
}

int approvals_get(struct service *service, const struct caller *caller, struct approval_query query,
                  approval_fn *visit, void *data, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_READ, err);
    if (rc < 0)
        return rc;

    query.tenant = caller_tenant(caller);
    return approval_row_find(context.store, &query, visit, data, err);
}

/* What follows from an approval's end needs this much of it. */
struct ending {
    char tenant[NAME_SIZE], run[OBJECT_ID_SIZE], state[16], actor[ACTOR_SIZE];
    bool takes_value;
    uint64_t time_ms;
    struct buf audit_detail, event;
};

static void ending_free(struct ending *ending)
{
    buf_free(&ending->audit_detail);
    buf_free(&ending->event);
}

/* Without a URL's query, which may hold a secret. */
static void describe_for_audit(const struct approval *approval, struct buf *out)
{
    struct span rest = approval->url, url;
    span_cut(&rest, '?', &url);
    buf_add_span(out, approval->action);
    if (approval->run.len)
        buf_printf(out, " in %.*s", SPAN_ARGS(approval->run));
    else
        buf_printf(out, " %.*s from %.*s", SPAN_ARGS(utf8_cut(url, MAX_AUDITED_URL_BYTES)),
                   SPAN_ARGS(approval->sandbox));
    if (approval->value.len)
        buf_add_str(out, ", answered with a value");
    if (approval->note.len)
        buf_printf(out, ": %.*s", SPAN_ARGS(approval->note));
}

static void describe_for_timeline(const struct approval *approval, struct buf *out)
{
    buf_add_char(out, '{');
    json_add_span_member(out, "approvalId", approval->id);
    json_add_count_member(out, "call", approval->call);
    json_add_span_member(out, "hostFunctionName", approval->action);
    json_add_span_member(out, "state", approval->state);
    json_add_span_member(out, "decidedBy", approval->decided_by);
    json_add_span_member(out, "note", approval->note);
    buf_add_char(out, '}');
}

static bool read_ending(const struct approval *approval, void *data)
{
    struct ending *ending = data;
    COPY_SPAN(ending->tenant, approval->tenant);
    COPY_SPAN(ending->run, approval->run);
    COPY_SPAN(ending->state, approval->state);
    COPY_SPAN(ending->actor, approval->decided_by);
    ending->takes_value = approval->run.len && !span_is(approval->reason, "approval");
    ending->time_ms = approval->decided_ms;
    describe_for_audit(approval, &ending->audit_detail);
    describe_for_timeline(approval, &ending->event);
    return false;
}

static int find_ending(const struct context *context, const char *id, struct ending *out,
                       struct error *err)
{
    struct approval_query query = { caller_tenant(context->caller), id, .is_brief = true };
    int rc = approval_row_find(context->store, &query, read_ending, out, err);
    if (rc == 0 && (out->audit_detail.failed || out->event.failed))
        return fail_memory(err);
    return rc;
}

/* The audit log, the run's timeline, and the run itself if it waits for nothing else. */
static int follow_up(struct cordon_store *store, const char *id, const struct ending *ending,
                     struct error *err)
{
    char action[32];
    snprintf(action, sizeof(action), "approval.%s", ending->state);
    struct audit_entry entry = { ending->tenant, ending->actor, action, id,
                                 ending->audit_detail.data };
    int rc = ending->tenant[0] ? audit_row_add(store, &entry, err) : 0;
    if (rc < 0 || !ending->run[0])
        return rc;

    struct run_event event = { 0, ending->time_ms, span_of("decided"), buf_span(&ending->event) };
    rc = run_event_rows_add(store, span_of(ending->run), &event, 1, err);
    if (rc < 0)
        return rc;
    return run_row_queue(store, span_of(ending->run), err);
}

/* A refusal rolls the change back, as when the approval turns out to be another tenant's. */
static int store_decision(const struct context *context, const struct decision *decision,
                          struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    int has_won = approval_row_decide(context->store, decision, context->caller->actor, err);
    if (has_won < 0)
        return has_won;

    auto_with(ending_free) struct ending ending = { 0 };
    rc = find_ending(context, decision->id, &ending, err);
    if (rc < 0)
        return rc;
    if (!has_won)
        return fail(err, ERR_ALREADY_DECIDED, "approval %s is already %s", decision->id,
                    ending.state);
    if (decision->value.len && !(decision->approves && ending.takes_value))
        return fail(err, ERR_INVALID,
                    "a value only answers a tool's question, or a call whose outcome was lost");

    rc = follow_up(context->store, decision->id, &ending, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int approvals_decide(struct service *service, const struct caller *caller,
                     const struct decision *decision, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open(&context, service, caller, MAY_DECIDE, err);
    if (rc < 0)
        return rc;

    struct span note = span_of(decision->note);
    if (note.len > MAX_NOTE_BYTES || !text_is_plain(note))
        return fail(err, ERR_INVALID, "a note is UTF-8 text of up to %d bytes", MAX_NOTE_BYTES);
    if (decision->value.len > MAX_RESOLUTION_BYTES)
        return fail(err, ERR_INVALID, "a value has up to %d bytes", MAX_RESOLUTION_BYTES);

    rc = store_decision(&context, decision, err);
    if (rc == 0 && service->on_run_queued)
        service->on_run_queued(service);
    return rc;
}

static int expire(const struct context *context, const char *id, struct error *err)
{
    int rc = approval_row_expire(context->store, id, err);
    if (rc <= 0)
        return rc;

    auto_with(ending_free) struct ending ending = { 0 };
    rc = find_ending(context, id, &ending, err);
    if (rc < 0)
        return rc;
    return follow_up(context->store, id, &ending, err);
}

int approvals_expire(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    /* It looks first, so that it takes no lock when there is nothing to do. */
    auto_buf struct buf ids = { 0 };
    rc = approval_rows_list_overdue(context.store, &ids, err);
    if (rc < 0 || !ids.len)
        return rc;

    auto_transaction struct transaction transaction = { 0 };
    rc = store_begin(context.store, &transaction, err);
    struct span rest = buf_span(&ids);
    while (rc == 0 && rest.len)
        rc = expire(&context, strings_next(&rest), err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

/* Each stays in its tenant's audit log for ever, so a guest must not make them at will. */
static int check_unanswered(struct cordon_store *store, struct span machine, struct error *err)
{
    enum {
        MINUTE_MS = 60000
    };
    uint64_t count;
    int rc = approval_rows_count_unanswered(store, machine, wall_ms() - MINUTE_MS, &count, err);
    if (rc < 0 || count < KEPT_UNANSWERED)
        return rc;
    return fail(err, ERR_OVER_QUOTA, "%d held requests have gone unanswered in the last minute",
                KEPT_UNANSWERED);
}

int approvals_hold_request(struct service *service, struct approval request, char id[ID_SIZE],
                           struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;

    auto_transaction struct transaction transaction = { 0 };
    rc = store_begin(context.store, &transaction, err);
    if (rc < 0)
        return rc;

    char sandbox_id[NAME_SIZE];
    struct sandbox_row sandbox;
    COPY_SPAN(sandbox_id, request.sandbox);
    rc = sandbox_row_find(context.store, sandbox_id, &sandbox, err);
    if (rc < 0 && rc != ERR_NOT_FOUND)
        return rc;
    if (rc == 0) {
        request.tenant = span_of(sandbox.tenant);
        request.sandbox = span_of(sandbox.name);
    }

    /* A job's machines go by its id. */
    struct image_row job;
    rc = image_row_find(context.store, NULL, sandbox_id, &job, err);
    if (rc < 0 && rc != ERR_NOT_FOUND)
        return rc;
    if (rc == 0)
        request.tenant = span_of(job.tenant);

    rc = request.tenant.len ? check_unanswered(context.store, request.machine, err) : 0;
    if (rc < 0)
        return rc;

    rc = approval_row_add(context.store, &request, id, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int approvals_withdraw(struct service *service, const char *machine, const char *id,
                       struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;
    return approval_rows_withdraw(context.store, machine, id, err);
}
