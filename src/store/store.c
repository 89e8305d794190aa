/* Opening a store, and bringing its schema up to date. */
#include "base/home.h"
#include "store/database.h"
#include "store/file_locks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>

enum {
    RETRY_MS = 5
};

/* Returns the schema's version, which is 0 for an empty file. */
static int read_version(struct cordon_store *store, struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_prepare(store,
                         "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
                         " FROM pragma_application_id, pragma_user_version",
                         "");
    int rc = database_step(store, row, err);
    if (rc < 0)
        return rc;
    int id = sqlite3_column_int(row, 0), version = sqlite3_column_int(row, 1);
    if (id == 0 && sqlite3_column_int(row, 2) == 0)
        return 0;
    if (id != APPLICATION_ID || version < 1)
        return fail(err, ERR_DAMAGED, "%s is a database, but not a Cordon store", store->path);
    if (version > SCHEMA_VERSION)
        return fail(err, ERR_VERSION, "store %s has version %d, and needs a later Cordon",
                    store->path, version);
    return version;
}

static int add_handle_key(struct cordon_store *store, struct error *err)
{
    char key[HANDLE_KEY_BYTES];
    if (getentropy(key, sizeof(key)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    return database_do(store, err, "INSERT OR IGNORE INTO secrets VALUES ('handle', ?)", "b",
                       (struct span){ key, sizeof(key) });
}

/* A server has migrated the store before it takes its lock, so this one is an earlier version's. */
static int check_no_server(const char *store_path, struct error *err)
{
    const char *name = basename(store_path);
    if (strcmp(name, HOME_STORE_FILE) != 0)
        return 0;

    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%.*s" HOME_SERVER_LOCK_FILE, (int)(name - store_path), store_path);
    if (path.failed)
        return fail_memory(err);

    auto_close int fd = open(path.data, O_RDONLY | O_CLOEXEC);
    struct flock lock = { .l_type = F_WRLCK };
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
        return fail_errno(err, -errno, "cannot tell whether a server has %s", path.data);
    if (lock.l_type == F_UNLCK)
        return 0;
    if (lock.l_pid != getpid())
        return fail(err, ERR_VERSION,
                    "a server of an earlier Cordon is running, and would fail if this version "
                    "upgraded its store: stop or restart that server first (process %d, store %s)",
                    lock.l_pid, store_path);

    /* To close any descriptor of the file would release this process's own lock. */
    take_fd(&fd);
    return 0;
}

static int migrate(struct cordon_store *store, const char *given_path, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(store, &transaction, err);
    if (rc < 0)
        return rc;

    /* Again, now that no other process can be migrating. */
    int version = read_version(store, err);
    if (version < 0 || version == SCHEMA_VERSION)
        return MIN(version, 0);

    /* Either name may be the one in the state folder, if the other is a link. */
    rc = version ? check_no_server(given_path, err) : 0;
    if (rc == 0 && version)
        rc = check_no_server(store->path, err);
    if (rc < 0)
        return rc;

    rc = migrations_prepare(store, err);
    for (int next = version; rc == 0 && next < SCHEMA_VERSION; next++)
        rc = database_exec(store, migrations[next], err);
    if (rc < 0)
        return rc;

    rc = add_handle_key(store, err);
    if (rc < 0)
        return rc;

    char sql[96];
    snprintf(sql, sizeof(sql), "PRAGMA application_id = %d; PRAGMA user_version = %d",
             APPLICATION_ID, SCHEMA_VERSION);
    rc = database_exec(store, sql, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

static int configure(struct cordon_store *store, struct error *err)
{
    /* Or a statement is compiled again for each value of its LIMIT. */
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_ENABLE_QPSG, 1, NULL);
    /* FULL, because a record of a call's start that a power cut loses means a second effect. */
    static const char sql[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                              "PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON";
    /* SQLite does not apply its busy timeout to two processes that switch to WAL at once. */
    for (int waited_ms = 0;; waited_ms += sqlite3_sleep(RETRY_MS)) {
        int rc = database_exec(store, sql, err);
        if (rc == 0 || sqlite3_errcode(store->db) != SQLITE_BUSY || waited_ms > BUSY_TIMEOUT_MS)
            return rc;
    }
}

static int read_handle_key(struct cordon_store *store, struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_prepare(store, "SELECT value FROM secrets WHERE name = 'handle'", "");
    int rc = database_step(store, row, err);
    if (rc < 0)
        return rc;
    if (rc == 0 || database_column(row, 0).len != HANDLE_KEY_BYTES)
        return fail(err, ERR_DAMAGED, "store %s has lost its key", store->path);
    memcpy(store->handle_key, database_column(row, 0).data, HANDLE_KEY_BYTES);
    return 0;
}

static int connect_to(struct cordon_store *store, const char *path, struct error *err)
{
    /* Not open(): closing the descriptor would drop the locks of an application's SQLite. */
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return fail_errno(err, -errno, "create store %s", path);
    /* The real path, so that every name of a store leads to the same lock file. */
    if (!(store->path = realpath(path, NULL)))
        return fail_errno(err, -errno, "open store %s", path);
    char *lock_path;
    if (asprintf(&lock_path, "%s-lock", store->path) < 0)
        return fail_memory(err);
    store->lock_path = lock_path;

    file_locks_install();
    if (sqlite3_open_v2(store->path, &store->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return database_fail(store, err);
    wal_wait_when_busy(store);

    /* The version first, so that a file that is not ours stays untouched. */
    int version = read_version(store, err);
    if (version < 0)
        return version;

    int rc = configure(store, err);
    if (rc == 0)
        rc = wal_keep_short(store, err);
    if (rc == 0 && version < SCHEMA_VERSION)
        rc = migrate(store, path, err);
    if (rc < 0)
        return rc;

    /* Only now, or a migration that drops a table for its successor would delete its children. */
    sqlite3_db_config(store->db, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
    return read_handle_key(store, err);
}

int store_check_version(struct cordon_store *store, struct error *err)
{
    int version = read_version(store, err);
    return MIN(version, 0);
}

void store_expect_threads(void)
{
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
}

int store_open(const char *path, struct cordon_store **out, struct error *err)
{
    struct cordon_store *store = calloc(1, sizeof(*store));
    if (!store)
        return fail_memory(err);
    store->owner = getpid();
    int rc = connect_to(store, path, err);
    if (rc < 0)
        store_close(store);
    else
        *out = store;
    return rc;
}

void store_close(struct cordon_store *store)
{
    if (!store)
        return;
    /*
     * A forked child holds none of its parent's locks, so it must not checkpoint. Yet it has to
     * close: SQLite would take those locks for granted in the child's next connection to the file.
     */
    if (store->db && store->owner != getpid())
        sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    for (sqlite3_stmt *statement; store->db && (statement = sqlite3_next_stmt(store->db, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close(store->db);
    explicit_bzero(store->handle_key, sizeof(store->handle_key));
    free(store->path);
    free(store->lock_path);
    free(store);
}

struct span store_handle_key(const struct cordon_store *store)
{
    return (struct span){ store->handle_key, sizeof(store->handle_key) };
}
