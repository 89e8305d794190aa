#include "store/runs.h"

#include "store/database.h"

#include <errno.h>
#include <fcntl.h>

static int64_t as_integer(uint64_t time_ms)
{
    return (int64_t)MIN(time_ms, (uint64_t)INT64_MAX);
}

/* A claim is a lock on one byte of the lock file, chosen by the run's random id. */
static struct flock byte_of(struct span id)
{
    uint64_t offset = 0;
    memcpy(&offset, id.data, MIN(id.len, sizeof(offset)));
    return (struct flock){ .l_type = F_WRLCK, .l_start = (off_t)(offset >> 2), .l_len = 1 };
}

/* A hold is a shared lock on another byte, past those of all claims. */
static struct flock hold_byte_of(struct span id)
{
    struct flock byte = byte_of(id);
    byte.l_start = byte.l_start / 2 + ((off_t)1 << 62);
    return byte;
}

static bool is_locked(int lock_fd, struct flock byte)
{
    return fcntl(lock_fd, F_OFD_GETLK, &byte) < 0 || byte.l_type != F_UNLCK;
}

static int open_lock_file(struct cordon_store *store, struct error *err)
{
    int fd = open(store->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 ? fail_errno(err, -errno, "open %s", store->lock_path) : fd;
}

int runs_claim(struct cordon_store *store, struct span id, run_claim *claim, struct error *err)
{
    auto_close int fd = open_lock_file(store, err);
    if (fd < 0)
        return fd;
    struct flock byte = byte_of(id);
    if (fcntl(fd, F_OFD_SETLK, &byte) < 0) {
        if (errno == EAGAIN)
            return fail(err, -EAGAIN, "Another process is still running this run.");
        return fail_errno(err, -errno, "lock %s", store->lock_path);
    }
    /* Under the claim, since only its owner adds holds. */
    if (is_locked(fd, hold_byte_of(id))) {
        runs_release(&fd);
        return fail(err, -EAGAIN, "A tool that this run started earlier has not ended yet.");
    }
    *claim = take_fd(&fd);
    return 0;
}

int runs_hold(struct cordon_store *store, struct span id, struct error *err)
{
    auto_close int fd = open(store->lock_path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    struct flock byte = hold_byte_of(id);
    byte.l_type = F_RDLCK;
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &byte) < 0)
        return fail_errno(err, errno == ENOENT ? -EIO : -errno, "lock %s", store->lock_path);
    return take_fd(&fd);
}

void runs_release(run_claim *claim)
{
    /* Closing is not enough while a child that the host forked has the descriptor too. */
    if (*claim >= 0)
        fcntl(*claim, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
    close_fd(claim);
}

static bool is_claimed(int lock_fd, struct span id)
{
    return is_locked(lock_fd, byte_of(id)) || is_locked(lock_fd, hold_byte_of(id));
}

int runs_load(struct cordon_store *store, struct span id, struct buf *ledger, uint64_t *expires_ms,
              struct error *err)
{
    auto_statement sqlite3_stmt *parts =
        database_prepare(store,
                         "SELECT part, bytes, expires_ms FROM ledger JOIN runs ON id = run_id"
                         " WHERE run_id = ? ORDER BY part",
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
    return ledger->failed ? fail(err, -ENOMEM, "out of memory") : count;
}

struct append {
    const struct run_row *row;
    uint32_t part;
    struct span bytes;
};

static int append_part(struct cordon_store *store, void *data, struct error *err)
{
    const struct append *append = data;
    const struct run_row *row = append->row;
    auto_statement sqlite3_stmt *summary = database_prepare(
        store,
        append->part ? "UPDATE runs SET file_name = ?2, state = ?3, pauses = ?4, updated_ms = ?5,"
                       " expires_ms = ?6 WHERE id = ?1"
                     : "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)",
        "bttiii", row->id, row->file_name, row->state, (int64_t)row->pauses,
        as_integer(row->updated_ms), as_integer(row->expires_ms));
    int rc = database_step(store, summary, err);
    if (rc < 0)
        return rc;
    auto_statement sqlite3_stmt *insert =
        database_prepare(store, "INSERT INTO ledger VALUES (?, ?, ?)", "bib", row->id,
                         (int64_t)append->part, append->bytes);
    return database_step(store, insert, err);
}

int runs_append(struct cordon_store *store, const struct run_row *row, uint32_t part,
                struct span bytes, struct error *err)
{
    return store_transact(store, append_part, &(struct append){ row, part, bytes }, err);
}

int runs_list(struct cordon_store *store,
              int (*visit)(const struct run_row *row, void *data, struct error *err), void *data,
              struct error *err)
{
    auto_close int lock_fd = open_lock_file(store, err);
    if (lock_fd < 0)
        return lock_fd;
    auto_statement sqlite3_stmt *rows = database_prepare(
        store,
        "SELECT id, file_name, state, pauses, updated_ms, expires_ms FROM runs ORDER BY rowid", "");
    int rc;
    while ((rc = database_step(store, rows, err)) > 0) {
        struct run_row row = { database_column(rows, 0),
                               database_column(rows, 1),
                               database_column(rows, 2),
                               (uint32_t)sqlite3_column_int64(rows, 3),
                               (uint64_t)sqlite3_column_int64(rows, 4),
                               (uint64_t)sqlite3_column_int64(rows, 5) };
        if (span_is(row.state, "running") && !is_claimed(lock_fd, row.id))
            row.state = span_of("stopped");
        if ((rc = visit(&row, data, err)) < 0)
            break;
    }
    return rc;
}

int runs_remove(struct cordon_store *store, struct span id, struct error *err)
{
    return database_do(store, err, "DELETE FROM runs WHERE id = ?", "b", id);
}

struct prune {
    int64_t by_ms;
    int count, max_count;
};

static sqlite3_stmt *select_expired(struct cordon_store *store, const struct prune *prune)
{
    return database_prepare(store, "SELECT id FROM runs WHERE expires_ms <= ?", "i", prune->by_ms);
}

static int prune_expired(struct cordon_store *store, void *data, struct error *err)
{
    struct prune *prune = data;
    auto_close int lock_fd = open_lock_file(store, err);
    if (lock_fd < 0)
        return lock_fd;
    auto_statement sqlite3_stmt *expired = select_expired(store, prune);
    int rc = 0;
    while (prune->count < prune->max_count && (rc = database_step(store, expired, err)) > 0) {
        if (is_claimed(lock_fd, database_column(expired, 0)))
            continue;
        if ((rc = runs_remove(store, database_column(expired, 0), err)) < 0)
            break;
        prune->count++;
    }
    return MIN(rc, 0);
}

int runs_prune(struct cordon_store *store, uint64_t by_ms, int max_count, struct error *err)
{
    struct prune prune = { .by_ms = as_integer(by_ms), .max_count = max_count };
    /* Most often there is none, and then no other writer has to wait. */
    int rc = database_run(store, select_expired(store, &prune), err);
    if (rc > 0)
        rc = store_transact(store, prune_expired, &prune, err);
    return rc < 0 ? rc : prune.count;
}
