#include "store/inspection.h"

#include "store/database.h"
#include "store/file_locks.h"

#include <stdio.h>

enum {
    /* Of the two bytes in a database's header that are 2 in WAL mode, and otherwise 1. */
    JOURNAL_MODE_OFFSET = 18
};

static int connect_to(const char *path, int flags, struct cordon_store **out, struct error *err)
{
    auto_store struct cordon_store *store = calloc(1, sizeof(*store));
    if (!store)
        return fail_memory(err);
    store->owner = getpid();
    store->path = strdup(path);
    if (!store->path)
        return fail_memory(err);

    file_locks_install();
    if (sqlite3_open_v2(path, &store->db, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return fail(err, -EIO, "store %s: %s", path, sqlite3_errmsg(store->db));
    sqlite3_busy_timeout(store->db, BUSY_TIMEOUT_MS);
    *out = take_pointer(&store);
    return 0;
}

/* SQLite removes its file when it is closed. */
static int open_temporary(struct cordon_store **out, struct error *err)
{
    return connect_to("", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, out, err);
}

static int read_version(struct cordon_store *store, struct error *err)
{
    const char *sql =
        "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version";
    uint64_t id = 0, version = 0;
    int rc = database_read_numbers(store, database_prepare(store, sql, ""),
                                   (uint64_t *[]){ &id, &version, NULL }, err);
    if (rc < 0)
        return rc;
    if (id != APPLICATION_ID || version < 1)
        return fail(err, ERR_DAMAGED, "%s is not a Cordon store", store->path);
    if (version > SCHEMA_VERSION)
        return fail(err, ERR_VERSION, "store %s has version %ju, and needs a later Cordon",
                    store->path, (uintmax_t)version);
    return (int)version;
}

/*
 * A connection that can write would move a crash's log into the file as it closes. One that cannot
 * would leave a log behind where there was none.
 */
static int choose_access(const char *path)
{
    auto_buf struct buf log = { 0 };
    buf_printf(&log, "%s-wal", path);
    bool has_log = log.failed || access(log.data, F_OK) == 0;
    return has_log ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
}

int store_open_to_inspect(const char *path, struct cordon_store **out, struct error *err)
{
    auto_store struct cordon_store *store = NULL;
    int rc = connect_to(path, choose_access(path), &store, err);
    if (rc < 0)
        return rc;

    /* As https://sqlite.org/security.html advises for a file that others may have written. */
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    rc = database_exec(store, "PRAGMA query_only = ON; PRAGMA cell_size_check = ON", err);
    if (rc < 0)
        return rc;

    rc = read_version(store, err);
    if (rc < 0)
        return rc;
    *out = take_pointer(&store);
    return 0;
}

int store_file_is_earlier(const char *path, struct error *err)
{
    auto_store struct cordon_store *store = NULL;
    int rc = connect_to(path, choose_access(path), &store, err);
    if (rc < 0)
        return rc;

    int version = read_version(store, err);
    return version < 0 ? version : version < SCHEMA_VERSION;
}

static int run_migrations(struct cordon_store *store, int from, int to, struct error *err)
{
    int rc = migrations_prepare(store, err);
    for (int next = from; rc == 0 && next < to; next++)
        rc = database_exec(store, migrations[next], err);
    return rc;
}

/* In one step, since a write by another process would make a second step begin again. */
static int copy_pages(struct cordon_store *from, struct cordon_store *to, struct error *err)
{
    sqlite3_backup *backup = sqlite3_backup_init(to->db, "main", from->db, "main");
    if (!backup)
        return database_fail(to, err);
    int code = sqlite3_backup_step(backup, -1);
    int finish_code = sqlite3_backup_finish(backup);
    if (code == SQLITE_DONE && finish_code == SQLITE_OK)
        return 0;
    return fail(err, -EIO, "cannot copy store %s: %s", from->path,
                sqlite3_errstr(code == SQLITE_DONE ? finish_code : code));
}

int store_migrate_copy(struct cordon_store **store, struct error *err)
{
    auto_store struct cordon_store *copy = NULL;
    int version = read_version(*store, err);
    if (version < 0 || version == SCHEMA_VERSION)
        return MIN(version, 0);

    int rc = open_temporary(&copy, err);
    if (rc == 0)
        rc = copy_pages(*store, copy, err);
    if (rc < 0)
        return rc;

    /* Again, since another process may have migrated the store meanwhile. */
    version = read_version(copy, err);
    if (version < 0)
        return version;

    rc = run_migrations(copy, version, SCHEMA_VERSION, err);
    if (rc < 0)
        return rc;
    store_close(*store);
    *store = take_pointer(&copy);
    return 0;
}

static int add_rows(struct cordon_store *store, const char *sql, struct buf *strings,
                    struct error *err)
{
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "");
    int rc;
    while ((rc = database_step(store, row, err)) == 1)
        buf_printf(strings, "%.*s%c", SPAN_ARGS(database_column(row, 0)), '\0');
    return strings->failed ? fail_memory(err) : rc;
}

/* Adds a fault for each object that `listing` finds in one store, and that the other lacks. */
static int compare_objects(struct cordon_store *one, const char *listing,
                           struct cordon_store *other, const char *fault, struct buf *faults,
                           struct error *err)
{
    const char *find = "SELECT 1 FROM sqlite_schema WHERE type = ?1 AND name = ?2 AND"
                       " (type != 'trigger' OR sql = ?3)";
    auto_statement sqlite3_stmt *row = database_prepare(one, listing, "");
    int rc;
    while ((rc = database_step(one, row, err)) == 1) {
        struct span type = database_column(row, 0), name = database_column(row, 1);
        rc = database_do(other, err, find, "ttt", type, name, database_column(row, 2));
        if (rc < 0)
            return rc;
        if (rc == 0)
            buf_printf(faults, "the %.*s %.*s %s%c", SPAN_ARGS(type), SPAN_ARGS(name), fault, '\0');
    }
    return faults->failed ? fail_memory(err) : rc;
}

/* An operator may add an index or a table. A trigger of another's could undo what Cordon writes. */
static int compare_schema(struct cordon_store *store, struct buf *faults, struct error *err)
{
    auto_transaction struct transaction moment = store_begin_reading(store);
    int version = read_version(store, err);
    if (version < 0)
        return version;

    auto_store struct cordon_store *model = NULL;
    int rc = open_temporary(&model, err);
    if (rc == 0)
        rc = run_migrations(model, 0, version, err);
    if (rc < 0)
        return rc;

    const char *own = "SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL";
    rc = compare_objects(model, own, store, "is missing or has been changed", faults, err);
    if (rc < 0)
        return rc;

    const char *triggers =
        "SELECT type, name, sql FROM sqlite_schema WHERE lower(type) = 'trigger'";
    return compare_objects(store, triggers, model, "is not Cordon's", faults, err);
}

int store_find_damage(struct cordon_store *store, struct buf *faults, struct error *err)
{
    const char *sql = "SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'";
    int rc = add_rows(store, sql, faults, err);
    if (rc < 0)
        return rc;
    return compare_schema(store, faults, err);
}

int store_find_broken_references(struct cordon_store *store, struct buf *faults, struct error *err)
{
    const char *sql = "SELECT format('rows of %s refer to a row of %s that is missing: %d',"
                      " \"table\", parent, count(*)) FROM pragma_foreign_key_check"
                      " GROUP BY \"table\", parent"
                      " UNION ALL SELECT format('run %s has lost its request', id) FROM runs"
                      " WHERE tenant IS NOT NULL AND serial NOT IN (SELECT run FROM run_bodies)"
                      " UNION ALL SELECT 'the key for handles is missing' WHERE NOT EXISTS"
                      " (SELECT 1 FROM secrets WHERE name = 'handle' AND length(value) = 32)";
    return add_rows(store, sql, faults, err);
}

int store_verify_file(const char *path, struct error *err)
{
    auto_store struct cordon_store *store = NULL;
    auto_buf struct buf faults = { 0 };
    int rc = store_open_to_inspect(path, &store, err);
    if (rc == 0)
        rc = store_find_damage(store, &faults, err);
    if (faults.len)
        return fail(err, ERR_DAMAGED, "the store is damaged: %.300s", faults.data);
    return rc;
}

int store_is_unused(struct cordon_store *store, struct error *err)
{
    const char *sql =
        "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM tenants UNION ALL SELECT 1 FROM runs"
        " UNION ALL SELECT 1 FROM sandboxes UNION ALL SELECT 1 FROM snapshots"
        " UNION ALL SELECT 1 FROM volumes)";
    return database_do(store, err, sql, "");
}

int store_measure(struct cordon_store *store, uint64_t *bytes, struct error *err)
{
    const char *sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    return database_read_numbers(store, database_prepare(store, sql, ""),
                                 (uint64_t *[]){ bytes, NULL }, err);
}

int store_copy(struct cordon_store *store, const char *path, int fd, struct error *err)
{
    auto_store struct cordon_store *copy = NULL;
    int rc = connect_to(path, SQLITE_OPEN_READWRITE, &copy, err);
    if (rc == 0)
        rc = database_exec(copy, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF", err);
    if (rc == 0)
        rc = copy_pages(store, copy, err);
    if (rc < 0)
        return rc;

    /* So that whoever reads the copy needs no second file beside it. */
    store_release(&copy);
    if (pwrite(fd, "\1\1", 2, JOURNAL_MODE_OFFSET) != 2)
        return fail_errno(err, -errno, "cannot write %s", path);
    return 0;
}
