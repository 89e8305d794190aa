#include "store/approvals.h"

#include "base/time.h"
#include "store/database.h"

#include <errno.h>

#define KEPT_MS (UINT64_C(30) * 86400 * 1000)

#define SELECT(request)                                                                            \
    "SELECT id, iif(state = 'pending' AND expires_ms <= ?1, 'expired', state), created_ms,"        \
    " expires_ms, decided_ms, decided_by, note, machine, sandbox, " request " FROM approvals "
#define SELECT_ALL SELECT("action, target, headers, body")

static int add(struct cordon_store *store, void *data, struct error *err)
{
    const struct approval *approval = data;
    /* A guest can make any number that nobody answers, so only its last few are kept. */
    const char *prune =
        "DELETE FROM approvals WHERE expires_ms < ? OR id IN (SELECT id FROM approvals WHERE"
        " machine = ? AND state IN ('expired', 'withdrawn') ORDER BY rowid DESC LIMIT -1 OFFSET "
        "32)";
    const char *insert =
        "INSERT INTO approvals (id, kind, state, machine, sandbox, action, target, headers, body,"
        " created_ms, expires_ms) VALUES (?, 'request', 'pending', ?, nullif(?, ''), ?, ?, ?, ?, "
        "?, ?)";
    return database_run(
               store, database_prepare(store, prune, "it", wall_ms() - KEPT_MS, approval->machine),
               err)
               ?: database_run(store,
                               database_prepare(store, insert, "tttttbbii", approval->id,
                                                approval->machine, approval->sandbox,
                                                approval->method, approval->url, approval->headers,
                                                approval->body, approval->created_ms,
                                                approval->expires_ms),
                               err);
}

int approvals_add(struct cordon_store *store, const struct approval *approval, struct error *err)
{
    return database_transact(store, add, (void *)approval, err);
}

/* Returns how many there were. */
static int visit_rows(struct cordon_store *store, sqlite3_stmt *statement, approval_fn *visit,
                      void *data, struct error *err)
{
    auto_statement sqlite3_stmt *row = statement;
    int rc, count = 0;
    for (; (rc = database_step(store, row, err)) == 1; count++)
        visit(&(struct approval){ .id = database_column(row, 0),
                                  .state = database_column(row, 1),
                                  .created_ms = (uint64_t)sqlite3_column_int64(row, 2),
                                  .expires_ms = (uint64_t)sqlite3_column_int64(row, 3),
                                  .decided_ms = (uint64_t)sqlite3_column_int64(row, 4),
                                  .decided_by = database_column(row, 5),
                                  .note = database_column(row, 6),
                                  .machine = database_column(row, 7),
                                  .sandbox = database_column(row, 8),
                                  .method = database_column(row, 9),
                                  .url = database_column(row, 10),
                                  .headers = database_column(row, 11),
                                  .body = database_column(row, 12) },
              data);
    return rc ?: count;
}

int approvals_list(struct cordon_store *store, bool only_pending, approval_fn *visit, void *data,
                   struct error *err)
{
    const char *sql = only_pending ? SELECT_ALL
                          "WHERE state = 'pending' AND expires_ms > ?1 ORDER BY rowid"
                                   : SELECT_ALL "ORDER BY rowid";
    int count = visit_rows(store, database_prepare(store, sql, "i", wall_ms()), visit, data, err);
    return MIN(count, 0);
}

int approvals_find(struct cordon_store *store, const char *id, bool has_request, approval_fn *visit,
                   void *data, struct error *err)
{
    const char *sql =
        has_request ? SELECT_ALL "WHERE id = ?2" : SELECT("0, 0, 0, 0") "WHERE id = ?2";
    int count = visit_rows(store, database_prepare(store, sql, "it", wall_ms(), span_of(id)), visit,
                           data, err);
    return count ? MIN(count, 0) : fail(err, -ENOENT, "there is no approval \"%.100s\"", id);
}

static void explain_state(const struct approval *approval, void *err)
{
    error_format(err, 0, "approval %.*s is already %.*s", SPAN_ARGS(approval->id),
                 SPAN_ARGS(approval->state));
}

int approvals_decide(struct cordon_store *store, const char *id, bool approves, const char *who,
                     const char *note, struct error *err)
{
    const char *sql = "UPDATE approvals SET decided_ms = ?1, state = ?, decided_by = ?, note = ?"
                      " WHERE id = ? AND state = 'pending' AND expires_ms > ?1";
    int rc = database_run(store,
                          database_prepare(store, sql, "itttt", wall_ms(),
                                           span_of(approves ? "approved" : "denied"), span_of(who),
                                           span_of(note), span_of(id)),
                          err);
    if (rc < 0 || sqlite3_changes(store->db))
        return rc;
    return approvals_find(store, id, false, explain_state, err, err) ?: -EALREADY;
}

int approvals_withdraw(struct cordon_store *store, const char *machine, const char *id,
                       struct error *err)
{
    const char *sql =
        "UPDATE approvals SET state = iif(expires_ms <= ?1, 'expired', 'withdrawn'),"
        " decided_ms = ?1 WHERE machine = ?2 AND state = 'pending' AND ?3 IN ('', id)";
    return database_run(
        store, database_prepare(store, sql, "itt", wall_ms(), span_of(machine), span_of(id)), err);
}
