#include "store/database.h"

#include <errno.h>

int database_fail(struct cordon_store *store, struct error *err)
{
    int code = sqlite3_errcode(store->db) == SQLITE_NOTADB ? -EPROTO : -EIO;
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
    return rc == SQLITE_ROW ? 1 : rc == SQLITE_DONE ? 0 : database_fail(store, err);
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

int store_transact(struct cordon_store *store,
                   int (*work)(struct cordon_store *store, void *data, struct error *err),
                   void *data, struct error *err)
{
    if (!sqlite3_get_autocommit(store->db))
        return work(store, data, err);
    int rc = database_do(store, err, "BEGIN IMMEDIATE", "");
    if (rc == 0)
        rc = work(store, data, err);
    if (rc == 0)
        rc = database_do(store, err, "COMMIT", "");
    if (rc < 0)
        sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
    return rc;
}

/* If this fails, so will the reads. */
void store_begin_reading(struct cordon_store *store)
{
    database_do(store, &(struct error){ 0 }, "BEGIN", "");
}

void store_end_reading(struct cordon_store *store)
{
    database_do(store, &(struct error){ 0 }, "COMMIT", "");
}
