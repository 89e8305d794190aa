/* How an approval stops waiting. All that follows from that is in the same transaction. */
#include "base/text.h"
#include "base/time.h"
#include "store/approvals.h"
#include "store/database.h"

#include <errno.h>

/* The audit log, the run's timeline, and the run itself if it waits for nothing else. */
static int follow_up(struct cordon_store *store, struct span id, struct error *err)
{
    static const char *const steps[] = {
        "INSERT INTO audit SELECT tenant, (SELECT coalesce(max(number), 0) + 1 FROM audit WHERE"
        " audit.tenant = approvals.tenant), decided_ms, coalesce(decided_by, ''),"
        " 'approval.' || state, id,"
        " action || coalesce(' in ' || run, ' ' || substr(target, 1, min(instr(target || '?', '?')"
        " - 1, 200)) || ' from ' || sandbox) || coalesce(': ' || nullif(note, ''), '')"
        " FROM approvals"
        " WHERE id = ? AND tenant IS NOT NULL",

        "INSERT INTO run_events SELECT serial, (SELECT max(number) + 1 FROM run_events WHERE"
        " run_events.run = serial), decided_ms, 'decided', json_patch('{}', json_object("
        " 'approvalId', it.id, 'call', call, 'hostFunctionName', action, 'state', it.state,"
        " 'decidedBy', decided_by, 'note', nullif(note, ''))) FROM approvals AS it"
        " JOIN served_runs ON served_runs.id = it.run WHERE it.id = ?",

        "UPDATE served_runs SET state = 'queued' WHERE +state = 'paused'"
        " AND id = (SELECT run FROM approvals WHERE id = ?) AND NOT EXISTS"
        " (SELECT 1 FROM approvals WHERE run = served_runs.id AND +state = 'pending')",
    };
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(steps); i++)
        rc = database_do(store, err, steps[i], "t", id);
    return rc;
}

struct check {
    const struct decision *decision;
    struct error *err;
    int rc;
};

static bool check_decision(const struct approval *approval, void *data)
{
    struct check *check = data;
    bool takes_value =
        check->decision->approves && approval->run.len && !span_is(approval->reason, "approval");
    if (!span_is(approval->state, "pending"))
        check->rc = fail(check->err, -EALREADY, "approval %.*s is already %.*s",
                         SPAN_ARGS(approval->id), SPAN_ARGS(approval->state));
    else if (check->decision->value.len && !takes_value)
        check->rc =
            fail(check->err, -EINVAL,
                 "a value only answers a tool's question, or a call whose outcome was lost");
    return false;
}

static int decide(struct cordon_store *store, void *data, struct error *err)
{
    const struct decision *decision = data;
    const char *sql = "UPDATE approvals SET decided_ms = ?, state = ?, decided_by = ?, note = ?,"
                      " value = ? WHERE id = ?";
    struct check check = { decision, err };
    int rc = approvals_find(
        store, &(struct approval_query){ decision->tenant, decision->id, .is_brief = true },
        check_decision, &check, err);
    if (rc == 0 && (rc = check.rc) == 0)
        rc =
            database_do(store, err, sql, "ittttt", wall_ms(),
                        span_of(decision->approves ? "approved" : "denied"), span_of(decision->who),
                        span_of(decision->note), decision->value, span_of(decision->id));
    return rc ?: follow_up(store, span_of(decision->id), err);
}

int approvals_decide(struct cordon_store *store, const struct decision *decision, struct error *err)
{
    if (span_of(decision->note).len > MAX_NOTE_BYTES || !text_is_plain(span_of(decision->note)))
        return fail(err, -EINVAL, "a note is UTF-8 text of up to %d bytes", MAX_NOTE_BYTES);
    if (decision->value.len > MAX_RESOLUTION_BYTES)
        return fail(err, -EINVAL, "a value has up to %d bytes", MAX_RESOLUTION_BYTES);
    return store_transact(store, decide, (void *)decision, err);
}

static int expire(struct cordon_store *store, void *ids, struct error *err)
{
    const char *sql =
        "UPDATE approvals SET state = 'expired', decided_ms = ? WHERE id = ? AND state = 'pending'";
    int rc = 0;
    struct span rest = buf_span(ids), id;
    while (rc == 0 && span_cut(&rest, ' ', &id))
        if ((rc = database_do(store, err, sql, "it", wall_ms(), id)) == 0 &&
            sqlite3_changes(store->db))
            rc = follow_up(store, id, err);
    return rc;
}

/* It looks first, so that it takes no lock when there is nothing to do. */
int approvals_expire(struct cordon_store *store, struct error *err)
{
    auto_buf struct buf ids = { 0 };
    auto_statement sqlite3_stmt *row = database_prepare(
        store,
        "SELECT id FROM approvals WHERE state = 'pending' AND kind = 'call' AND expires_ms <= ?"
        " LIMIT 200",
        "i", wall_ms());
    int rc;
    while ((rc = database_step(store, row, err)) == 1)
        buf_printf(&ids, "%.*s ", SPAN_ARGS(database_column(row, 0)));
    return rc == 0 && ids.len ? store_transact(store, expire, &ids, err) : rc;
}
