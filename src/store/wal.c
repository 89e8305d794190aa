/*
 * Sharing the write-ahead log. SQLite starts the log anew only at a moment when no reader needs it.
 * A busy server may never have such a moment, so once the log is long a writer waits for one.
 */
#include "base/time.h"
#include "store/database.h"

enum {
    CHECKPOINT_PAGES = 1000,
    LONG_LOG_PAGES = 4000,
    /* Every writer waits this long with it. A backup reads for longer, and is not waited for. */
    READER_PATIENCE_US = 50000,
    MAX_EMPTYING_TRIES = 20,
    FIRST_SLEEP_US = 50,
    MAX_SLEEP_US = 1000
};

/* SQLite's own handler sleeps for up to 100 ms, so a steady writer would starve every other. */
static int on_busy(void *data, int tries)
{
    struct cordon_store *store = data;
    uint64_t now_us = monotonic_us();
    if (tries == 0)
        store->busy_since_us = now_us;
    if (now_us - store->busy_since_us >= store->patience_us)
        return false;
    usleep((useconds_t)MIN(FIRST_SLEEP_US * (tries + 1), MAX_SLEEP_US));
    return true;
}

void wal_wait_when_busy(struct cordon_store *store)
{
    store->patience_us = BUSY_TIMEOUT_MS * UINT64_C(1000);
    sqlite3_busy_handler(store->db, on_busy, store);
}

static bool restart_log(struct cordon_store *store, int mode)
{
    uint64_t usual_us = store->patience_us;
    store->patience_us = READER_PATIENCE_US;
    int rc = sqlite3_wal_checkpoint_v2(store->db, NULL, mode, NULL, NULL);
    store->patience_us = usual_us;
    return rc == SQLITE_OK;
}

bool store_empty_log(struct cordon_store *store)
{
    for (int tries = 0; tries < MAX_EMPTYING_TRIES; tries++) {
        if (restart_log(store, SQLITE_CHECKPOINT_TRUNCATE))
            return true;
        usleep(READER_PATIENCE_US);
    }
    return false;
}

/* The commit has succeeded, whatever happens here. */
static int on_commit(void *data, sqlite3 *db, const char *name, int pages)
{
    struct cordon_store *store = data;
    if (pages < LONG_LOG_PAGES)
        store->next_restart_pages = LONG_LOG_PAGES;
    if (pages >= CHECKPOINT_PAGES)
        sqlite3_wal_checkpoint_v2(db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
    if (pages >= store->next_restart_pages) {
        store->next_restart_pages = pages + CHECKPOINT_PAGES;
        restart_log(store, SQLITE_CHECKPOINT_RESTART);
    }
    return SQLITE_OK;
}

int wal_keep_short(struct cordon_store *store, struct error *err)
{
    sqlite3_wal_hook(store->db, on_commit, store);
    /* The file is cut back to this when the log starts anew. */
    return database_exec(store, "PRAGMA journal_size_limit = 8388608", err);
}
