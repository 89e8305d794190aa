#include "store/runs.h"

#include "base/time.h"
#include "store/database.h"

#define COLUMNS                                                                                    \
    "id, tenant, created_by, summary, owner, ledger, state, epoch, pauses, created_ms,"            \
    " updated_ms, expires_ms, ledger_state, file_name, stored_bytes, trace_parent"
#define SELECT_BRIEF "SELECT " COLUMNS ", '', '', '' FROM runs "
#define SELECT_WHOLE                                                                               \
    "SELECT " COLUMNS ", outcome, calls, request FROM runs JOIN run_bodies ON run = serial "
#define IS_UNFINISHED "state IN ('queued', 'running', 'paused')"
#define NEWEST_FIRST                                                                               \
    " AND serial < iif(?3 = '', 1 << 62, (SELECT serial FROM runs WHERE id = ?3 AND"               \
    " tenant = ?1)) ORDER BY serial DESC LIMIT ?4"
#define SERIAL_OF_RUN "(SELECT serial FROM runs WHERE id = ?1)"

static const char *const state_names[] = {
    [RUN_STATE_QUEUED] = "queued", [RUN_STATE_RUNNING] = "running",
    [RUN_STATE_PAUSED] = "paused", [RUN_STATE_COMPLETED] = "completed",
    [RUN_STATE_FAILED] = "failed", [RUN_STATE_ANY] = "",
};

const char *run_state_name(enum run_state state)
{
    return state_names[state];
}

enum run_state run_state_named(struct span name)
{
    enum run_state state = 0;
    while (state < RUN_STATE_ANY && !span_is(name, state_names[state]))
        state++;
    return state;
}

int run_row_add(struct cordon_store *store, const struct run_row *run, struct error *err)
{
    const char *add_row =
        "INSERT INTO runs (id, tenant, created_by, summary, owner, ledger, state, created_ms,"
        " updated_ms, stored_bytes, file_name, trace_parent)"
        " VALUES (?, ?, ?, ?, ?, nullif(?, x''), ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    int count = database_change(store, err, add_row, "tttttbtiiitt", run->id, run->tenant,
                                run->created_by, run->summary, run->owner, run->ledger,
                                span_of(state_names[run->state]), run->created_ms, wall_ms(),
                                run->stored_bytes, run->file_name, run->trace_parent);
    if (count == 0)
        return fail(err, ERR_EXISTS, "there is already a run %.*s", SPAN_ARGS(run->id));
    if (count < 0)
        return count;

    return database_do(store, err, "INSERT INTO run_bodies VALUES (last_insert_rowid(), ?, ?, ?)",
                       "ttt", run->outcome, run->calls, run->request);
}

static int check_fence(const struct run_row *run, int changed_count, struct error *err)
{
    if (changed_count != 0)
        return MIN(changed_count, 0);
    return fail(err, ERR_STALE_EPOCH, "run %.*s has another owner now", SPAN_ARGS(run->id));
}

int run_row_claim(struct cordon_store *store, const struct run_row *run, const char *owner,
                  struct error *err)
{
    const char *sql = "UPDATE runs SET owner = ?, epoch = epoch + 1, updated_ms = ?,"
                      " state = iif(state = 'queued', 'running', state)"
                      " WHERE id = ? AND epoch = ? AND state = ?";
    int count = database_change(store, err, sql, "titit", span_of(owner), wall_ms(), run->id,
                                run->epoch, span_of(state_names[run->state]));
    return check_fence(run, count, err);
}

int run_row_update(struct cordon_store *store, const struct run_row *run, struct error *err)
{
    const char *update_row =
        "UPDATE runs SET state = ?, updated_ms = ?, ledger = coalesce(nullif(?, x''), ledger)"
        " WHERE id = ? AND epoch = ? AND +" IS_UNFINISHED;
    int count = database_change(store, err, update_row, "tibti", span_of(state_names[run->state]),
                                wall_ms(), run->ledger, run->id, run->epoch);
    int rc = check_fence(run, count, err);
    if (rc < 0 || (!run->outcome.len && !run->calls.len))
        return rc;

    const char *update_body = "UPDATE run_bodies SET outcome = coalesce(nullif(?2, ''), outcome),"
                              " calls = coalesce(nullif(?3, ''), calls) WHERE run = " SERIAL_OF_RUN;
    return database_do(store, err, update_body, "ttt", run->id, run->outcome, run->calls);
}

int run_row_queue(struct cordon_store *store, struct span id, struct error *err)
{
    const char *sql = "UPDATE runs SET state = 'queued' WHERE id = ?1 AND +state = 'paused' AND"
                      " NOT EXISTS (SELECT 1 FROM approvals WHERE run = ?1 AND +state = 'pending')";
    return database_do(store, err, sql, "t", id);
}

int run_row_drop_ledger(struct cordon_store *store, const char *id, struct error *err)
{
    int rc =
        database_do(store, err, "DELETE FROM ledger WHERE run = " SERIAL_OF_RUN, "t", span_of(id));
    if (rc < 0)
        return rc;
    return database_do(store, err, "UPDATE runs SET ledger = NULL WHERE id = ?", "t", span_of(id));
}

int run_row_measure(struct cordon_store *store, const char *id, struct error *err)
{
    const char *sql =
        "UPDATE runs SET stored_bytes = (SELECT octet_length(request) + octet_length(outcome) +"
        " octet_length(calls) FROM run_bodies WHERE run = serial) +"
        " (SELECT total(octet_length(json)) FROM run_events WHERE run = serial) +"
        " (SELECT total(length(body)) FROM approvals WHERE run = ?1) +"
        " (SELECT total(length(bytes)) FROM ledger WHERE run = serial) WHERE id = ?1";
    return database_do(store, err, sql, "t", span_of(id));
}

static struct run_row read_row(sqlite3_stmt *row)
{
    return (struct run_row){ .id = database_column(row, 0),
                             .tenant = database_column(row, 1),
                             .created_by = database_column(row, 2),
                             .summary = database_column(row, 3),
                             .owner = database_column(row, 4),
                             .ledger = database_column(row, 5),
                             .state = run_state_named(database_column(row, 6)),
                             .epoch = database_number(row, 7),
                             .pauses = database_number(row, 8),
                             .created_ms = database_number(row, 9),
                             .updated_ms = database_number(row, 10),
                             .expires_ms = database_number(row, 11),
                             .ledger_state = run_state_named(database_column(row, 12)),
                             .file_name = database_column(row, 13),
                             .stored_bytes = database_number(row, 14),
                             .trace_parent = database_column(row, 15),
                             .outcome = database_column(row, 16),
                             .calls = database_column(row, 17),
                             .request = database_column(row, 18) };
}

/* Returns whether there was any. */
static int visit_rows(struct cordon_store *store, sqlite3_stmt *statement, run_row_fn *visit,
                      void *data, struct error *err)
{
    auto_statement sqlite3_stmt *row = statement;
    bool has_any = false;
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        struct run_row run = read_row(row);
        has_any = true;
        if (visit && !visit(&run, data))
            break;
    }
    return rc < 0 ? rc : has_any;
}

int run_row_find(struct cordon_store *store, const char *tenant, const char *id, bool has_body,
                 run_row_fn *visit, void *data, struct error *err)
{
    const char *sql = has_body ? SELECT_WHOLE "WHERE id = ? AND +tenant = ?"
                               : SELECT_BRIEF "WHERE id = ? AND +tenant = ?";
    sqlite3_stmt *row = database_prepare(store, sql, "tt", span_of(id), span_of(tenant));
    int rc = visit_rows(store, row, visit, data, err);
    if (rc == 0)
        return fail(err, ERR_NOT_FOUND, "there is no run \"%.100s\"", id);
    return MIN(rc, 0);
}

int run_rows_list(struct cordon_store *store, const char *tenant, enum run_state state,
                  struct page page, run_row_fn *visit, void *data, struct error *err)
{
    const char *sql = SELECT_BRIEF "WHERE tenant = ?1" NEWEST_FIRST;
    if (state != RUN_STATE_ANY)
        sql = SELECT_BRIEF "INDEXED BY runs_by_state WHERE tenant = ?1 AND state = ?2" NEWEST_FIRST;
    sqlite3_stmt *rows = database_prepare(store, sql, "ttti", span_of(tenant),
                                          span_of(state_names[state]), page.after, page.limit);
    int rc = visit_rows(store, rows, visit, data, err);
    if (rc != 0)
        return MIN(rc, 0);
    return database_check_cursor(store, "runs", tenant, page.after, err);
}

int run_rows_list_all(struct cordon_store *store, run_row_fn *visit, void *data, struct error *err)
{
    sqlite3_stmt *rows = database_prepare(store, SELECT_BRIEF "ORDER BY serial", "");
    int rc = visit_rows(store, rows, visit, data, err);
    return MIN(rc, 0);
}

int run_rows_list_due(struct cordon_store *store, const char *tenant, run_row_fn *visit, void *data,
                      struct error *err)
{
    const char *sql = SELECT_BRIEF
        "WHERE serial IN (SELECT run.serial FROM (SELECT 'running' AS state UNION SELECT 'queued')"
        " AS due, runs AS run WHERE run.serial IN (SELECT serial FROM runs WHERE tenant = ? AND"
        " state = due.state ORDER BY serial LIMIT 256))";
    sqlite3_stmt *rows = database_prepare(store, sql, "t", span_of(tenant));
    int rc = visit_rows(store, rows, visit, data, err);
    return MIN(rc, 0);
}

int run_rows_list_due_tenants(struct cordon_store *store, struct buf *names, struct error *err)
{
    const char *sql = "SELECT name FROM tenants WHERE EXISTS (SELECT 1 FROM runs WHERE"
                      " tenant = name AND state = 'running') OR NOT suspended_ms AND"
                      " EXISTS (SELECT 1 FROM runs WHERE tenant = name AND state = 'queued')";
    return database_read_strings(store, database_prepare(store, sql, ""), names, err);
}

int run_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                   struct error *err)
{
    /* In order of creation, so that it need not read those that are newer. */
    const char *sql =
        "DELETE FROM runs WHERE serial IN (SELECT run.serial FROM (SELECT 'completed' AS state"
        " UNION SELECT 'failed') AS ended, runs AS run WHERE run.updated_ms < ?2 AND run.serial IN"
        " (SELECT serial FROM runs WHERE tenant = ?1 AND state = ended.state ORDER BY serial"
        " LIMIT 2000) LIMIT 20)";
    return database_change(store, err, sql, "ti", span_of(tenant), before_ms);
}

int run_rows_list_tenants(struct cordon_store *store, struct buf *names, struct error *err)
{
    return database_read_strings(store, database_prepare(store, "SELECT tenant FROM counters", ""),
                                 names, err);
}

int run_event_rows_add(struct cordon_store *store, struct span run, const struct run_event *events,
                       size_t count, struct error *err)
{
    const char *reserve = "UPDATE runs SET event_count = event_count + ? WHERE id = ?";
    const char *insert =
        "INSERT INTO run_events SELECT serial, event_count - ?, ?, ?, ? FROM runs WHERE id = ?";
    int rc = database_do(store, err, reserve, "it", (int64_t)count, run);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = database_do(store, err, insert, "iittt", (int64_t)(count - 1 - i), events[i].time_ms,
                         events[i].type, events[i].json, run);
    return rc;
}

#define SELECT_EVENTS "SELECT number, time_ms, type, json FROM run_events "
#define EVENTS_AFTER "run = " SERIAL_OF_RUN " AND number > ?2 ORDER BY number"

int run_event_rows_list(struct cordon_store *store, const char *run, bool only_logs, uint64_t after,
                        run_event_fn *visit, void *data, struct error *err)
{
    const char *sql = SELECT_EVENTS "WHERE " EVENTS_AFTER;
    if (only_logs)
        sql = SELECT_EVENTS "INDEXED BY run_logs WHERE type = 'log' AND " EVENTS_AFTER;
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "ti", span_of(run), after);
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        struct run_event event = { database_number(row, 0), database_number(row, 1),
                                   database_column(row, 2), database_column(row, 3) };
        if (!visit(&event, data))
            break;
    }
    return MIN(rc, 0);
}
