#include "store/database.h"

#include <stdio.h>

int database_fail(struct cordon_store *store, struct error *err)
{
    int code = sqlite3_errcode(store->db) == SQLITE_NOTADB ? ERR_DAMAGED : -EIO;
    return fail(err, code, "store %s: %s", store->path, sqlite3_errmsg(store->db));
}

int database_exec(struct cordon_store *store, const char *sql, struct error *err)
{
    return sqlite3_exec(store->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0
                                                                       : database_fail(store, err);
}

static sqlite3_stmt *find_idle(struct cordon_store *store, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    while ((statement = sqlite3_next_stmt(store->db, statement)))
        if (!sqlite3_stmt_busy(statement) && strcmp(sqlite3_sql(statement), sql) == 0)
            break;
    return statement;
}

sqlite3_stmt *database_prepare_list(struct cordon_store *store, const char *sql, const char *types,
                                    va_list args)
{
    auto_statement sqlite3_stmt *statement = find_idle(store, sql);
    statement_release(&statement);
    int rc = statement ? SQLITE_OK
                       : sqlite3_prepare_v3(store->db, sql, -1, SQLITE_PREPARE_PERSISTENT,
                                            &statement, NULL);
    for (int i = 0; rc == SQLITE_OK && types[i]; i++) {
        if (types[i] == 'i') {
            rc = sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t));
            continue;
        }
        struct span span = va_arg(args, struct span);
        span.data = span.data ?: "";
        rc = types[i] == 'b'
                 ? sqlite3_bind_blob64(statement, i + 1, span.data, span.len, NULL)
                 : sqlite3_bind_text64(statement, i + 1, span.data, span.len, NULL, SQLITE_UTF8);
    }
    return rc == SQLITE_OK ? take_pointer(&statement) : NULL;
}

sqlite3_stmt *database_prepare(struct cordon_store *store, const char *sql, const char *types, ...)
{
    va_list args;
    va_start(args, types);
    sqlite3_stmt *statement = database_prepare_list(store, sql, types, args);
    va_end(args);
    return statement;
}

int database_step(struct cordon_store *store, sqlite3_stmt *statement, struct error *err)
{
    int rc = statement ? sqlite3_step(statement) : SQLITE_ERROR;
    if (rc != SQLITE_ROW && rc != SQLITE_DONE)
        return database_fail(store, err);
    return rc == SQLITE_ROW;
}

int database_run(struct cordon_store *store, sqlite3_stmt *statement, struct error *err)
{
    int rc = database_step(store, statement, err);
    statement_release(&statement);
    return rc;
}

uint64_t database_number(sqlite3_stmt *statement, int column)
{
    return (uint64_t)sqlite3_column_int64(statement, column);
}

struct span database_column(sqlite3_stmt *statement, int column)
{
    const char *data = sqlite3_column_blob(statement, column);
    return data ? (struct span){ data, (size_t)sqlite3_column_bytes(statement, column) }
                : span_of("");
}

int database_count_changes(struct cordon_store *store, sqlite3_stmt *statement, struct error *err)
{
    int rc = database_run(store, statement, err);
    return rc < 0 ? rc : sqlite3_changes(store->db);
}

int database_read_numbers(struct cordon_store *store, sqlite3_stmt *statement,
                          uint64_t *const *numbers, struct error *err)
{
    auto_statement sqlite3_stmt *row = statement;
    int rc = database_step(store, row, err);
    for (int i = 0; rc > 0 && numbers[i]; i++)
        *numbers[i] = database_number(row, i);
    return MIN(rc, 0);
}

int database_read_strings(struct cordon_store *store, sqlite3_stmt *statement, struct buf *out,
                          struct error *err)
{
    auto_statement sqlite3_stmt *row = statement;
    int rc;
    while ((rc = database_step(store, row, err)) == 1)
        buf_printf(out, "%.*s%c", SPAN_ARGS(database_column(row, 0)), '\0');
    return out->failed ? fail_memory(err) : rc;
}

int database_read_bytes(struct cordon_store *store, const char *sql, const char *key,
                        struct buf *out, struct error *err)
{
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(key));
    int rc = database_step(store, row, err);
    if (rc <= 0)
        return rc < 0 ? rc : ERR_NOT_FOUND;
    buf_add_span(out, database_column(row, 0));
    return out->failed ? fail_memory(err) : 0;
}

int store_begin(struct cordon_store *store, struct transaction *out, struct error *err)
{
    if (!sqlite3_get_autocommit(store->db))
        return 0;
    int rc = database_do(store, err, "BEGIN IMMEDIATE", "");
    if (rc == 0)
        out->store = store;
    return rc;
}

int store_commit(struct transaction *transaction, struct error *err)
{
    int rc = transaction->store ? database_do(transaction->store, err, "COMMIT", "") : 0;
    if (rc == 0)
        transaction->store = NULL;
    return rc;
}

void store_roll_back(struct transaction *transaction)
{
    struct cordon_store *store = take_pointer(&transaction->store);
    struct error ignored;
    if (store)
        database_do(store, &ignored, "ROLLBACK", "");
}

/* If this fails, so will the reads. */
struct transaction store_begin_reading(struct cordon_store *store)
{
    struct error ignored;
    database_do(store, &ignored, "BEGIN", "");
    return (struct transaction){ store };
}

int database_check_cursor(struct cordon_store *store, const char *table, const char *tenant,
                          struct span cursor, struct error *err)
{
    if (!cursor.len)
        return 0;

    char sql[80];
    snprintf(sql, sizeof(sql), "SELECT 1 FROM %s WHERE id = ? AND +tenant = ?", table);
    int count = database_do(store, err, sql, "tt", cursor, span_of(tenant));
    if (count != 0)
        return MIN(count, 0);
    return fail(err, ERR_INVALID, UNKNOWN_CURSOR);
}
