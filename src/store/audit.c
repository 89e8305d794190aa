#include "store/audit.h"

#include "base/time.h"
#include "store/database.h"

int audit_row_add(struct cordon_store *store, const struct audit_entry *entry, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(store, &transaction, err);
    if (rc < 0)
        return rc;

    const char *count = "INSERT INTO counters VALUES (?, 0, 1)"
                        " ON CONFLICT DO UPDATE SET audit_count = audit_count + 1";
    rc = database_do(store, err, count, "t", span_of(entry->tenant));
    if (rc < 0)
        return rc;

    const char *insert = "INSERT INTO audit VALUES (?1,"
                         " (SELECT audit_count FROM counters WHERE tenant = ?1), ?, ?, ?, ?, ?)";
    rc = database_do(store, err, insert, "titttt", span_of(entry->tenant), wall_ms(),
                     span_of(entry->actor), span_of(entry->action), span_of(entry->subject),
                     span_of(entry->detail));
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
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
