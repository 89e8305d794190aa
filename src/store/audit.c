#include "store/audit.h"

#include "base/time.h"
#include "store/database.h"

/* A trigger moves the counter on, in the same statement. */
int audit_row_add(struct cordon_store *store, const struct audit_entry *entry, struct error *err)
{
    const char *sql = "INSERT INTO audit VALUES (?1, 1 + coalesce((SELECT audit_count FROM counters"
                      " WHERE tenant = ?1), 0), ?, ?, ?, ?, ?)";
    return database_do(store, err, sql, "titttt", span_of(entry->tenant), wall_ms(),
                       span_of(entry->actor), span_of(entry->action), span_of(entry->subject),
                       span_of(entry->detail));
}

static const char *text_or_null(sqlite3_stmt *row, int column)
{
    bool is_empty = !sqlite3_column_bytes(row, column);
    return is_empty ? NULL : (const char *)sqlite3_column_text(row, column);
}

int audit_rows_list(struct cordon_store *store, const char *tenant, uint64_t after, uint64_t limit,
                    audit_entry_fn *visit, void *data, struct error *err)
{
    const char *sql = "SELECT actor, action, subject, detail, number, time_ms FROM audit"
                      " WHERE tenant = ? AND number > ? ORDER BY number LIMIT ?";
    auto_statement sqlite3_stmt *row =
        database_prepare(store, sql, "tii", span_of(tenant), after, limit);
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        struct audit_entry entry = { .tenant = tenant,
                                     .actor = text_or_null(row, 0),
                                     .action = text_or_null(row, 1),
                                     .subject = text_or_null(row, 2),
                                     .detail = text_or_null(row, 3),
                                     .number = database_number(row, 4),
                                     .time_ms = database_number(row, 5) };
        visit(&entry, data);
    }
    return rc;
}

int audit_rows_measure(struct cordon_store *store, const char *tenant, uint64_t *bytes,
                       struct error *err)
{
    const char *sql = "SELECT sum(audit_bytes) FROM counters WHERE tenant = ?";
    sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(tenant));
    return database_read_numbers(store, row, (uint64_t *[]){ bytes, NULL }, err);
}

int audit_rows_prune(struct cordon_store *store, const char *tenant, uint64_t before_ms,
                     struct error *err)
{
    /* The tenant's time is read again, since the operator may just have lengthened it. */
    const char *sql =
        "DELETE FROM audit WHERE tenant = ?1 AND number IN (SELECT number FROM audit WHERE"
        " tenant = ?1 ORDER BY number LIMIT 500) AND time_ms < min(?2, ?3 -"
        " (SELECT keep_audit_ms FROM tenants WHERE name = ?1))";
    return database_change(store, err, sql, "tii", span_of(tenant), before_ms, wall_ms());
}
