#include "store/approvals.h"

#include "base/time.h"
#include "store/database.h"

#define KEPT_MS (UINT64_C(30) * 86400 * 1000)

/* With the time in ?1. For a paused call, time stands still while its tenant is suspended. */
#define HAS_TIME_LEFT                                                                              \
    "(+expires_ms > ?1 OR kind = 'call' AND EXISTS (SELECT 1 FROM tenants WHERE name = tenant"     \
    " AND suspended_ms AND suspended_ms < expires_ms))"

/*
 * A guest can make any number that nobody answers, so only its last few are kept. A tenant's others
 * are kept for as long as its runs.
 */
static int prune(struct cordon_store *store, struct span machine, struct error *err)
{
    const char *sql = "DELETE FROM approvals WHERE (expires_ms < ? AND (is_applied OR run IS NULL)"
                      " AND NOT EXISTS (SELECT 1 FROM tenants WHERE name = tenant))"
                      " OR id IN (SELECT id FROM approvals WHERE machine = ? AND"
                      " state IN ('expired', 'withdrawn') ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    return database_do(store, err, sql, "iti", wall_ms() - KEPT_MS, machine,
                       (uint64_t)KEPT_UNANSWERED);
}

/* A call keeps its arguments and its payload where a request has its body and its headers. */
static int insert(struct cordon_store *store, const struct approval *it, const char *id,
                  struct error *err)
{
    const char *sql =
        "INSERT INTO approvals (id, kind, state, tenant, created_ms, expires_ms, action, machine,"
        " sandbox, target, headers, body, run, interruption, reason, call, line) VALUES (?, ?,"
        " 'pending', nullif(?, ''), ?, ?, ?, nullif(?, ''), ?, ?, ?, ?, nullif(?, ''), ?, ?, ?, ?)"
        " ON CONFLICT (run, interruption) DO NOTHING";
    bool is_call = it->run.len;
    return database_do(store, err, sql, "tttiittttbbtttii", span_of(id),
                       span_of(is_call ? "call" : "request"), it->tenant, it->created_ms,
                       it->expires_ms, it->action, it->machine, it->sandbox, it->url,
                       is_call ? it->payload : it->headers, is_call ? it->arguments : it->body,
                       it->run, it->interruption, it->reason, it->call, it->line);
}

int approval_row_add(struct cordon_store *store, const struct approval *approval, char id[ID_SIZE],
                     struct error *err)
{
    int rc = id_new(id, err);
    if (rc < 0)
        return rc;

    rc = prune(store, approval->machine, err);
    if (rc < 0)
        return rc;

    rc = insert(store, approval, id, err);
    if (rc < 0)
        return rc;

    const char *deliver = "INSERT INTO deliveries SELECT id, tenant, 0, 0 FROM approvals JOIN"
                          " tenants ON name = tenant WHERE id = ? AND webhook_url IS NOT NULL";
    return database_do(store, err, deliver, "t", span_of(id));
}

static struct approval read_row(sqlite3_stmt *row)
{
    struct approval it = { 0 };
    struct span *texts[] = { &it.id,   &it.kind,         &it.state,   &it.tenant,  &it.decided_by,
                             &it.note, &it.action,       &it.machine, &it.sandbox, &it.url,
                             &it.run,  &it.interruption, &it.reason,  &it.value };
    uint64_t *numbers[] = { &it.created_ms, &it.expires_ms, &it.decided_ms, &it.call, &it.line };
    int column = 0;
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        *texts[i] = database_column(row, column++);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        *numbers[i] = database_number(row, column++);
    *(it.run.len ? &it.payload : &it.headers) = database_column(row, column++);
    *(it.run.len ? &it.arguments : &it.body) = database_column(row, column);
    return it;
}

/* Returns how many there were. */
static int visit_rows(struct cordon_store *store, const struct approval_query *query,
                      approval_fn *visit, void *data, struct error *err)
{
    auto_buf struct buf sql = { 0 };
    buf_printf(
        &sql,
        "SELECT id, kind, iif(state = 'pending' AND NOT " HAS_TIME_LEFT ", 'expired',"
        " state), tenant, decided_by, note, action, machine, sandbox, target, run, interruption,"
        " reason, value, created_ms, expires_ms, decided_ms, call, line, %s FROM approvals"
        " WHERE true",
        query->is_brief ? "'', ''" : "headers, body");
    /* The plus keeps SQLite from walking a tenant's index for one run. */
    if (query->tenant)
        buf_add_str(&sql, query->run ? " AND +tenant = ?2" : " AND tenant = ?2");
    buf_add_str(&sql, query->id ? " AND id = ?3" : "");
    buf_add_str(&sql, query->run ? " AND run = ?4" : "");
    buf_add_str(&sql, query->machine ? " AND machine = ?6" : "");
    buf_add_str(&sql, query->only_pending ? " AND state = 'pending' AND " HAS_TIME_LEFT : "");
    buf_add_str(&sql, query->only_unapplied ? " AND NOT is_applied" : "");
    if (query->page.after.len)
        buf_printf(&sql,
                   " AND rowid %s (SELECT rowid FROM approvals WHERE id = ?5 AND tenant = ?2)",
                   query->page.is_ascending ? ">" : "<");
    buf_printf(&sql, " ORDER BY rowid %s LIMIT ?7", query->page.is_ascending ? "" : "DESC");
    auto_statement sqlite3_stmt *row =
        sql.failed ? NULL
                   : database_prepare(store, sql.data, "ittttti", wall_ms(), span_of(query->tenant),
                                      span_of(query->id), span_of(query->run), query->page.after,
                                      span_of(query->machine), query->page.limit ?: INT64_MAX);
    int rc, count = 0;
    while ((rc = database_step(store, row, err)) == 1) {
        struct approval approval = read_row(row);
        count++;
        if (!visit(&approval, data))
            break;
    }
    return rc < 0 ? rc : count;
}

int approval_rows_list(struct cordon_store *store, const struct approval_query *query,
                       approval_fn *visit, void *data, struct error *err)
{
    int count = visit_rows(store, query, visit, data, err);
    if (count != 0)
        return MIN(count, 0);
    return database_check_cursor(store, "approvals", query->tenant, query->page.after, err);
}

int approval_row_find(struct cordon_store *store, const struct approval_query *query,
                      approval_fn *visit, void *data, struct error *err)
{
    int count = visit_rows(store, query, visit, data, err);
    if (count != 0)
        return MIN(count, 0);
    return fail(err, ERR_NOT_FOUND, "there is no approval \"%.100s\"", query->id);
}

int approval_row_decide(struct cordon_store *store, const struct decision *decision,
                        const char *actor, struct error *err)
{
    const char *sql = "UPDATE approvals SET decided_ms = ?1, state = ?, decided_by = ?, note = ?,"
                      " value = ? WHERE id = ? AND +state = 'pending' AND " HAS_TIME_LEFT;
    return database_change(store, err, sql, "ittttt", wall_ms(),
                           span_of(decision->approves ? "approved" : "denied"), span_of(actor),
                           span_of(decision->note), decision->value, span_of(decision->id));
}

int approval_row_expire(struct cordon_store *store, const char *id, struct error *err)
{
    const char *sql =
        "UPDATE approvals SET state = 'expired', decided_ms = ? WHERE id = ? AND state = 'pending'";
    return database_change(store, err, sql, "it", wall_ms(), span_of(id));
}

int approval_rows_list_overdue(struct cordon_store *store, struct buf *ids, struct error *err)
{
    const char *sql =
        "SELECT id FROM approvals WHERE state = 'pending' AND kind = 'call' AND expires_ms <= ? AND"
        " NOT EXISTS (SELECT 1 FROM tenants WHERE name = tenant AND suspended_ms) LIMIT 200";
    return database_read_strings(store, database_prepare(store, sql, "i", wall_ms()), ids, err);
}

int approval_rows_list_decided_runs(struct cordon_store *store, uint64_t since_ms, struct buf *ids,
                                    struct error *err)
{
    const char *sql = "SELECT DISTINCT run FROM approvals INDEXED BY approvals_by_decision"
                      " WHERE run IS NOT NULL AND decided_ms >= ?";
    return database_read_strings(store, database_prepare(store, sql, "i", since_ms), ids, err);
}

int approval_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                        struct error *err)
{
    const char *sql =
        "DELETE FROM approvals WHERE rowid IN (SELECT rowid FROM (SELECT rowid, decided_ms,"
        " is_applied, run FROM approvals WHERE tenant = ? ORDER BY rowid LIMIT 2000) WHERE "
        "decided_ms < ? AND"
        " (is_applied OR run IS NULL) LIMIT 20)";
    return database_change(store, err, sql, "ti", span_of(tenant), before_ms);
}

int approval_rows_withdraw(struct cordon_store *store, const char *machine, const char *id,
                           struct error *err)
{
    const char *sql =
        "UPDATE approvals SET state = iif(expires_ms <= ?1, 'expired', 'withdrawn'),"
        " decided_ms = ?1 WHERE machine = ?2 AND state = 'pending' AND ?3 IN ('', id)";
    return database_do(store, err, sql, "itt", wall_ms(), span_of(machine), span_of(id));
}

int approval_rows_close_run(struct cordon_store *store, const char *run, bool has_ended,
                            struct error *err)
{
    const char *withdraw = "UPDATE approvals SET state = 'withdrawn', decided_ms = ?"
                           " WHERE run = ? AND +state = 'pending'";
    int rc = has_ended ? database_do(store, err, withdraw, "it", wall_ms(), span_of(run)) : 0;
    if (rc < 0)
        return rc;

    const char *spend = "UPDATE approvals SET is_applied = 1"
                        " WHERE run = ? AND state != 'pending' AND NOT is_applied";
    return database_do(store, err, spend, "t", span_of(run));
}

int approval_rows_count_unanswered(struct cordon_store *store, struct span machine,
                                   uint64_t since_ms, uint64_t *count, struct error *err)
{
    const char *sql = "SELECT count(*) FROM approvals WHERE machine = ? AND"
                      " state IN ('expired', 'withdrawn') AND decided_ms >= ?";
    sqlite3_stmt *row = database_prepare(store, sql, "ti", machine, since_ms);
    return database_read_numbers(store, row, (uint64_t *[]){ count, NULL }, err);
}

int approval_rows_count_pending(struct cordon_store *store, const char *tenant, uint64_t *count,
                                struct error *err)
{
    const char *sql = "SELECT count(*) FROM approvals INDEXED BY approvals_pending WHERE"
                      " state = 'pending' AND ?2 IN ('', tenant) AND " HAS_TIME_LEFT;
    sqlite3_stmt *row = database_prepare(store, sql, "it", wall_ms(), span_of(tenant));
    return database_read_numbers(store, row, (uint64_t *[]){ count, NULL }, err);
}
