/* Running SQL, for the files of this folder only. */
#pragma once

#include "store/store.h"

#include <sqlite3.h>
#include <stdarg.h>

enum {
    APPLICATION_ID = 0x4344524e /* "CDRN" */,
    HANDLE_KEY_BYTES = 32,
    SCHEMA_VERSION = 9
};

/* Migration n takes a store from version n to n + 1. A released one never changes. */
extern const char *const migrations[SCHEMA_VERSION];

/* Gives SQL the functions that the migrations call. */
int migrations_prepare(struct cordon_store *store, struct error *err);

struct cordon_store {
    pid_t owner;
    sqlite3 *db;
    char *path;
    char *lock_path;
    char handle_key[HANDLE_KEY_BYTES];
    uint64_t patience_us, busy_since_us; /* For a lock that another connection has. */
    int next_restart_pages;              /* The size of the log at which it waits for readers. */
};

/* wal.c: how a connection waits for others, and keeps the write-ahead log short. */
enum {
    BUSY_TIMEOUT_MS = 10000
};

void wal_wait_when_busy(struct cordon_store *store);
int wal_keep_short(struct cordon_store *store, struct error *err);

/* It stays compiled until its store is closed: that takes far longer than running it. */
static inline void statement_release(sqlite3_stmt **statement)
{
    if (!*statement)
        return;
    sqlite3_reset(*statement);
    sqlite3_clear_bindings(*statement);
}

#define auto_statement auto_with(statement_release)

/* Turns SQLite's latest error into ours. */
int database_fail(struct cordon_store *store, struct error *err);

int database_exec(struct cordon_store *store, const char *sql, struct error *err);

/*
 * Prepares `sql` and binds a value for each letter of `types`: b and t take a struct span, as a
 * blob or as text, which must outlive the statement, and i takes an int64_t. NULL on failure.
 * Step it before preparing the same SQL again. There must be only so many different texts.
 */
sqlite3_stmt *database_prepare(struct cordon_store *store, const char *sql, const char *types, ...);
sqlite3_stmt *database_prepare_list(struct cordon_store *store, const char *sql, const char *types,
                                    va_list values);

/* Returns 1 for a row, 0 at the end, or an error, also for a NULL statement. */
int database_step(struct cordon_store *store, sqlite3_stmt *statement, struct error *err);

/* Steps it once, and releases it. */
int database_run(struct cordon_store *store, sqlite3_stmt *statement, struct error *err);

/* Prepares it and runs it. */
#define database_do(store, err, ...) database_run(store, database_prepare(store, __VA_ARGS__), err)

/* For a list whose cursor is a row's id: ERR_INVALID if the tenant has no such row. */
int database_check_cursor(struct cordon_store *store, const char *table, const char *tenant,
                          struct span cursor, struct error *err);

int database_count_changes(struct cordon_store *store, sqlite3_stmt *statement, struct error *err);

/* As database_do(), but it returns how many rows have changed. */
#define database_change(store, err, ...)                                                           \
    database_count_changes(store, database_prepare(store, __VA_ARGS__), err)

/* Reads the columns of one row into `numbers`, which ends with NULL, and releases the statement. */
int database_read_numbers(struct cordon_store *store, sqlite3_stmt *statement,
                          uint64_t *const *numbers, struct error *err);

/* Adds each row's first column with a NUL after it, and releases the statement. */
int database_read_strings(struct cordon_store *store, sqlite3_stmt *statement, struct buf *out,
                          struct error *err);

/* Adds the one value that `sql` selects for `key`. ERR_NOT_FOUND, with no message, for no row. */
int database_read_bytes(struct cordon_store *store, const char *sql, const char *key,
                        struct buf *out, struct error *err);

uint64_t database_number(sqlite3_stmt *statement, int column);
struct span database_column(sqlite3_stmt *statement, int column);
