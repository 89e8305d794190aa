#include "store/approvals.h"

#include "base/text.h"
#include "base/time.h"
#include "store/database.h"

#include <errno.h>
#include <sys/random.h>

#define KEPT_MS (UINT64_C(30) * 86400 * 1000)

struct addition {
    const struct approval *approval;
    struct span id;
};

/* A call keeps its arguments and its payload where a request has its body and its headers. */
static int add(struct cordon_store *store, void *data, struct error *err)
{
    const struct addition *addition = data;
    const struct approval *it = addition->approval;
    bool is_call = it->run.len;
    /* A guest can make any number that nobody answers, so only its last few are kept. */
    const char *prune =
        "DELETE FROM approvals WHERE (expires_ms < ? AND (is_applied OR run IS NULL))"
        " OR id IN (SELECT id FROM approvals WHERE machine = ? AND"
        " state IN ('expired', 'withdrawn') ORDER BY rowid DESC LIMIT -1 OFFSET 32)";
    const char *insert =
        "INSERT INTO approvals (id, kind, state, tenant, created_ms, expires_ms, action, machine,"
        " sandbox, target, headers, body, run, interruption, reason, call, line) VALUES (?, ?,"
        " 'pending', nullif(?, ''), ?, ?, ?, nullif(?, ''), ?, ?, ?, ?, nullif(?, ''), ?, ?, ?, ?)"
        " ON CONFLICT (run, interruption) DO NOTHING";
    const char *claim = "UPDATE approvals SET (tenant, sandbox) = (boxes.tenant, name) FROM boxes"
                        " WHERE approvals.id = ? AND boxes.id = sandbox";
    const char *announce = "INSERT INTO announcements SELECT id, tenant, 0, 0 FROM approvals JOIN"
                           " tenants ON name = tenant WHERE id = ? AND webhook_url IS NOT NULL";
    int rc = database_do(store, err, prune, "it", wall_ms() - KEPT_MS, it->machine);
    if (rc == 0)
        rc = database_do(store, err, insert, "tttiittttbbtttii", addition->id,
                         span_of(is_call ? "call" : "request"), it->tenant, it->created_ms,
                         it->expires_ms, it->action, it->machine, it->sandbox, it->url,
                         is_call ? it->payload : it->headers, is_call ? it->arguments : it->body,
                         it->run, it->interruption, it->reason, it->call, it->line);
    if (rc == 0 && !is_call)
        rc = database_do(store, err, claim, "t", addition->id);
    return rc ?: database_do(store, err, announce, "t", addition->id);
}

int approvals_add(struct cordon_store *store, const struct approval *approval, char id[ID_SIZE],
                  struct error *err)
{
    char random[ID_SIZE / 2];
    if (getentropy(random, sizeof(random)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    hex_encode(id, random, sizeof(random));
    return store_transact(store, add, &(struct addition){ approval, span_of(id) }, err);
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
    buf_printf(&sql,
               "SELECT id, kind, iif(state = 'pending' AND expires_ms <= ?1, 'expired', state),"
               " tenant, decided_by, note, action, machine, sandbox, target, run, interruption,"
               " reason, value, created_ms, expires_ms, decided_ms, call, line, %s FROM approvals"
               " WHERE true",
               query->is_brief ? "'', ''" : "headers, body");
    /* The plus keeps SQLite from walking a tenant's index for one run. */
    if (query->tenant)
        buf_add_str(&sql, query->run ? " AND +tenant = ?2" : " AND tenant = ?2");
    buf_add_str(&sql, query->id ? " AND id = ?3" : "");
    buf_add_str(&sql, query->run ? " AND run = ?4" : "");
    buf_add_str(&sql, query->machine ? " AND machine = ?6" : "");
    buf_add_str(&sql, query->only_pending ? " AND state = 'pending' AND +expires_ms > ?1" : "");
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
    int rc = 0, count = 0;
    for (bool goes_on = true; goes_on && (rc = database_step(store, row, err)) == 1; count++) {
        struct approval approval = read_row(row);
        goes_on = visit(&approval, data);
    }
    return rc < 0 ? rc : count;
}

int approvals_list(struct cordon_store *store, const struct approval_query *query,
                   approval_fn *visit, void *data, struct error *err)
{
    int count = visit_rows(store, query, visit, data, err);
    return MIN(count, 0);
}

int approvals_find(struct cordon_store *store, const struct approval_query *query,
                   approval_fn *visit, void *data, struct error *err)
{
    int count = visit_rows(store, query, visit, data, err);
    return count ? MIN(count, 0) : fail(err, -ENOENT, "there is no approval \"%.100s\"", query->id);
}

int approvals_withdraw(struct cordon_store *store, const char *machine, const char *id,
                       struct error *err)
{
    const char *sql =
        "UPDATE approvals SET state = iif(expires_ms <= ?1, 'expired', 'withdrawn'),"
        " decided_ms = ?1 WHERE machine = ?2 AND state = 'pending' AND ?3 IN ('', id)";
    return database_do(store, err, sql, "itt", wall_ms(), span_of(machine), span_of(id));
}

int approvals_close_run(struct cordon_store *store, struct span run, bool has_ended,
                        struct error *err)
{
    const char *withdraw = "UPDATE approvals SET state = 'withdrawn', decided_ms = ?"
                           " WHERE run = ? AND +state = 'pending'";
    const char *spend = "UPDATE approvals SET is_applied = 1 WHERE run = ? AND state != 'pending' "
                        "AND NOT is_applied";
    int rc = has_ended ? database_do(store, err, withdraw, "it", wall_ms(), run) : 0;
    return rc ?: database_do(store, err, spend, "t", run);
}

int approvals_count_pending(struct cordon_store *store, uint64_t *count, struct error *err)
{
    auto_statement sqlite3_stmt *row = database_prepare(
        store, "SELECT count(*) FROM approvals WHERE state = 'pending' AND expires_ms > ?", "i",
        wall_ms());
    int rc = database_step(store, row, err);
    *count = rc > 0 ? database_number(row, 0) : 0;
    return MIN(rc, 0);
}
