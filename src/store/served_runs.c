#include "store/served_runs.h"

#include "base/time.h"
#include "store/database.h"

#include <errno.h>

#define COLUMNS "id, tenant, created_by, state, created_ms, updated_ms, summary, handle"
#define SELECT_BRIEF "SELECT " COLUMNS ", '', '', '' FROM served_runs "
#define SELECT_WHOLE "SELECT " COLUMNS ", outcome, calls, request FROM served_runs "
/* As the index of that name has it. */
#define IS_UNFINISHED "state IN ('queued', 'running', 'paused')"
#define NEWEST_FIRST                                                                               \
    " AND serial < iif(?3 = '', 1 << 62, (SELECT serial FROM served_runs WHERE id = ?3 AND"        \
    " tenant = ?1)) ORDER BY serial DESC LIMIT ?4"

int served_runs_add(struct cordon_store *store, const struct served_run *run, struct error *err)
{
    return database_do(store, err,
                       "INSERT INTO served_runs (" COLUMNS
                       ", outcome, calls, request, stored_bytes)"
                       " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                       "ttttiittttti", run->id, run->tenant, run->created_by, run->state,
                       run->created_ms, wall_ms(), run->summary, run->handle, run->outcome,
                       run->calls, run->request, run->stored_bytes);
}

int served_runs_update(struct cordon_store *store, const struct served_run *run, struct error *err)
{
    return database_do(store, err,
                       "UPDATE served_runs SET state = ?, updated_ms = ?,"
                       " handle = coalesce(nullif(?, ''), handle),"
                       " outcome = coalesce(nullif(?, ''), outcome),"
                       " calls = coalesce(nullif(?, ''), calls) WHERE id = ?",
                       "titttt", run->state, wall_ms(), run->handle, run->outcome, run->calls,
                       run->id);
}

int served_runs_measure(struct cordon_store *store, const char *id, struct span ledger,
                        struct error *err)
{
    const char *sql =
        "UPDATE served_runs SET stored_bytes = length(CAST(request || outcome || calls AS BLOB)) +"
        " (SELECT total(length(CAST(json AS BLOB))) FROM run_events WHERE run = serial) +"
        " (SELECT total(length(body)) FROM approvals WHERE run = ?1) +"
        " (SELECT total(length(bytes)) FROM ledger WHERE run_id = ?2) WHERE id = ?1";
    return database_do(store, err, sql, "tb", span_of(id), ledger);
}

/* Returns how many there were. */
static int visit_rows(struct cordon_store *store, sqlite3_stmt *statement, served_run_fn *visit,
                      void *data, struct error *err)
{
    auto_statement sqlite3_stmt *row = statement;
    int rc = 0, count = 0;
    for (bool goes_on = true; goes_on && (rc = database_step(store, row, err)) == 1; count++)
        goes_on = visit(&(struct served_run){ database_column(row, 0), database_column(row, 1),
                                              database_column(row, 2), database_column(row, 3),
                                              database_number(row, 4), database_number(row, 5),
                                              database_column(row, 6), database_column(row, 7),
                                              database_column(row, 8), database_column(row, 9),
                                              database_column(row, 10) },
                        data);
    return rc < 0 ? rc : count;
}

int served_runs_find(struct cordon_store *store, const char *tenant, const char *id, bool is_whole,
                     served_run_fn *visit, void *data, struct error *err)
{
    const char *sql = is_whole ? SELECT_WHOLE "WHERE id = ? AND tenant = ?"
                               : SELECT_BRIEF "WHERE id = ? AND tenant = ?";
    int count = visit_rows(store, database_prepare(store, sql, "tt", span_of(id), span_of(tenant)),
                           visit, data, err);
    return count ? MIN(count, 0) : fail(err, -ENOENT, "there is no run \"%.100s\"", id);
}

int served_runs_list(struct cordon_store *store, const char *tenant, struct span state,
                     struct page page, served_run_fn *visit, void *data, struct error *err)
{
    bool is_unfinished = state.len && !span_is(state, "completed") && !span_is(state, "failed");
    const char *sql = is_unfinished ? SELECT_BRIEF
                          "WHERE tenant = ?1 AND state = ?2 AND " IS_UNFINISHED NEWEST_FIRST
                                    : SELECT_BRIEF
                          "WHERE tenant = ?1 AND ?2 IN ('', state)" NEWEST_FIRST;
    int count = visit_rows(
        store, database_prepare(store, sql, "ttti", span_of(tenant), state, page.after, page.limit),
        visit, data, err);
    return MIN(count, 0);
}

int served_runs_list_due(struct cordon_store *store, served_run_fn *visit, void *data,
                         struct error *err)
{
    const char *sql = SELECT_BRIEF
        "WHERE serial IN (SELECT run.serial FROM tenants, (SELECT 'running' AS state UNION SELECT"
        " 'queued') AS due, served_runs AS run WHERE run.serial IN (SELECT serial FROM served_runs"
        " WHERE tenant = name AND state = due.state AND " IS_UNFINISHED
        " ORDER BY serial LIMIT 256))";
    int count = visit_rows(store, database_prepare(store, sql, ""), visit, data, err);
    return MIN(count, 0);
}

int served_runs_prune(struct cordon_store *store, uint64_t before_ms, struct error *err)
{
    /* In order of creation, so that it need not read those that are newer. */
    return database_do(store, err,
                       "DELETE FROM served_runs WHERE updated_ms < ? AND serial IN (SELECT serial"
                       " FROM served_runs WHERE NOT " IS_UNFINISHED " ORDER BY serial LIMIT 5000)",
                       "i", before_ms);
}

int run_events_add(struct cordon_store *store, struct span run, const struct run_event *event,
                   struct error *err)
{
    return database_do(
        store, err,
        "INSERT INTO run_events SELECT serial, (SELECT coalesce(max(number), 0) + 1"
        " FROM run_events WHERE run = serial), ?, ?, ? FROM served_runs WHERE id = ?",
        "ittt", event->time_ms, event->type, event->json, run);
}

int run_events_list(struct cordon_store *store, const char *run, const char *type, uint64_t after,
                    bool (*visit)(const struct run_event *event, void *data), void *data,
                    struct error *err)
{
    auto_statement sqlite3_stmt *row = database_prepare(
        store,
        "SELECT number, time_ms, type, json FROM run_events WHERE run = (SELECT serial FROM"
        " served_runs WHERE id = ?) AND ? IN ('', type) AND number > ? ORDER BY number",
        "tti", span_of(run), span_of(type), after);
    int rc;
    while ((rc = database_step(store, row, err)) == 1 &&
           visit(&(struct run_event){ database_number(row, 0), database_number(row, 1),
                                      database_column(row, 2), database_column(row, 3) },
                 data))
        ;
    return MIN(rc, 0);
}
