#include "store/ledgers.h"

#include "store/database.h"

static int64_t as_integer(uint64_t time_ms)
{
    return (int64_t)MIN(time_ms, (uint64_t)INT64_MAX);
}

int ledger_rows_load(struct cordon_store *store, struct span id, struct buf *ledger,
                     uint64_t *expires_ms, struct error *err)
{
    auto_statement sqlite3_stmt *parts =
        database_prepare(store,
                         "SELECT part, bytes, expires_ms FROM ledger JOIN runs ON serial = run"
                         " WHERE runs.ledger = ? ORDER BY part",
                         "b", id);
    int count = 0, rc;
    while ((rc = database_step(store, parts, err)) > 0) {
        if (sqlite3_column_int(parts, 0) != count++)
            return fail(err, -EIO, "store %s has lost part of this run", store->path);
        buf_add_span(ledger, database_column(parts, 1));
        *expires_ms = (uint64_t)sqlite3_column_int64(parts, 2);
    }
    if (rc < 0)
        return rc;
    return ledger->failed ? fail_memory(err) : count;
}

/*
 * Whoever has its token can resume a tenant's run. That fences its scheduler, and ends the
 * approvals that were open. The next scheduler to take it up stores how it stands, and asks anew.
 */
static int take_from_owner(struct cordon_store *store, const struct ledger_row *row,
                           struct error *err)
{
    const char *fence = "UPDATE runs SET state = 'running', owner = NULL, epoch = epoch + 1"
                        " WHERE ledger = ? AND +tenant IS NOT NULL";
    int count = database_change(store, err, fence, "b", row->id);
    if (count <= 0)
        return count;

    const char *withdraw =
        "UPDATE approvals SET state = iif(state = 'pending', 'withdrawn', state), is_applied = 1,"
        " decided_ms = coalesce(decided_ms, ?), interruption = NULL WHERE NOT is_applied AND"
        " +state IN ('pending', 'expired') AND run = (SELECT id FROM runs WHERE ledger = ?)";
    return database_do(store, err, withdraw, "ib", as_integer(row->updated_ms), row->id);
}

/* A tenant's run gets its `state` from a scheduler, together with its outcome or its approvals. */
static int store_summary(struct cordon_store *store, const struct ledger_row *row, bool is_first,
                         struct error *err)
{
    const char *update =
        "UPDATE runs SET ledger_state = ?1, state = iif(tenant IS NULL, ?1, state),"
        " pauses = ?, updated_ms = ?, expires_ms = ? WHERE ledger = ?";
    int count = database_change(store, err, update, "tiiib", row->state, (int64_t)row->pauses,
                                as_integer(row->updated_ms), as_integer(row->expires_ms), row->id);
    if (count != 0)
        return MIN(count, 0);
    if (!is_first)
        return fail(err, -EIO, "store %s no longer has this run", store->path);

    const char *insert = "INSERT INTO runs (state, pauses, created_ms, updated_ms, expires_ms,"
                         " ledger, summary, file_name, ledger_state)"
                         " VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6, ?6, ?1)";
    return database_do(store, err, insert, "tiiibt", row->state, (int64_t)row->pauses,
                       as_integer(row->updated_ms), as_integer(row->expires_ms), row->id,
                       row->file_name);
}

int ledger_rows_append(struct cordon_store *store, const struct ledger_part *part, bool is_by_owner,
                       struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(store, &transaction, err);
    if (rc < 0)
        return rc;

    const struct ledger_row *row = &part->row;
    rc = is_by_owner ? 0 : take_from_owner(store, row, err);
    if (rc < 0)
        return rc;

    rc = store_summary(store, row, part->number == 0, err);
    if (rc < 0)
        return rc;

    const char *insert =
        "INSERT INTO ledger VALUES ((SELECT serial FROM runs WHERE ledger = ?), ?, ?)";
    rc = database_do(store, err, insert, "bib", row->id, (int64_t)part->number, part->bytes);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

int ledger_rows_list(struct cordon_store *store,
                     int (*visit)(const struct ledger_row *row, void *data, struct error *err),
                     void *data, struct error *err)
{
    const char *sql = "SELECT ledger, file_name, ledger_state, pauses, updated_ms, expires_ms"
                      " FROM runs WHERE +ledger IS NOT NULL AND ledger_state IS NOT NULL"
                      " ORDER BY serial";
    auto_statement sqlite3_stmt *rows = database_prepare(store, sql, "");
    int rc;
    while ((rc = database_step(store, rows, err)) > 0) {
        struct ledger_row row = { .id = database_column(rows, 0),
                                  .file_name = database_column(rows, 1),
                                  .state = database_column(rows, 2),
                                  .pauses = (uint32_t)database_number(rows, 3),
                                  .updated_ms = database_number(rows, 4),
                                  .expires_ms = database_number(rows, 5) };
        if (span_is(row.state, "running") && !run_lock_is_taken(store, row.id))
            row.state = span_of("stopped");
        rc = visit(&row, data, err);
        if (rc < 0)
            break;
    }
    return rc;
}

static sqlite3_stmt *select_expired(struct cordon_store *store, uint64_t by_ms)
{
    const char *sql =
        "SELECT ledger FROM runs INDEXED BY runs_by_expiry WHERE ledger IS NOT NULL"
        " AND expires_ms <= ? AND NOT EXISTS (SELECT 1 FROM tenants WHERE name = tenant)";
    return database_prepare(store, sql, "i", as_integer(by_ms));
}

/* Returns how many. */
static int delete_expired(struct cordon_store *store, uint64_t by_ms, int max_count,
                          struct error *err)
{
    auto_statement sqlite3_stmt *expired = select_expired(store, by_ms);
    int count = 0;
    while (count < max_count) {
        int rc = database_step(store, expired, err);
        if (rc <= 0)
            return rc < 0 ? rc : count;
        struct span id = database_column(expired, 0);
        if (run_lock_is_taken(store, id))
            continue;
        rc = database_do(store, err, "DELETE FROM runs WHERE ledger = ?", "b", id);
        if (rc < 0)
            return rc;
        count++;
    }
    return count;
}

int ledger_rows_prune(struct cordon_store *store, uint64_t by_ms, int max_count, struct error *err)
{
    /* Most often there is none, and then no other writer has to wait. */
    int rc = database_run(store, select_expired(store, by_ms), err);
    if (rc <= 0)
        return rc;

    auto_transaction struct transaction transaction = { 0 };
    rc = store_begin(store, &transaction, err);
    if (rc < 0)
        return rc;

    int count = delete_expired(store, by_ms, max_count, err);
    if (count < 0)
        return count;

    rc = store_commit(&transaction, err);
    return rc < 0 ? rc : count;
}
