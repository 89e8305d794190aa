#include "store/sandboxes.h"

#include "base/time.h"
#include "store/database.h"

#include <errno.h>
#include <stdio.h>

/* A field of a record, which has the name of its column. */
struct column {
    const char *name;
    size_t offset;
    size_t text_size; /* Zero for a number. */
};

#define TEXT(type, field)                                                                          \
    {                                                                                              \
#field, offsetof(struct type, field), sizeof(((struct type *)NULL)->field)                 \
    }
#define NUMBER(type, field)                                                                        \
    {                                                                                              \
#field, offsetof(struct type, field), 0                                                    \
    }

struct table {
    const char *name;
    size_t record_size;
    struct column columns[20];
};

static const struct table sandboxes = {
    "sandboxes",
    sizeof(struct sandbox_record),
    { TEXT(sandbox_record, name), TEXT(sandbox_record, disk), TEXT(sandbox_record, image),
      TEXT(sandbox_record, image_name), TEXT(sandbox_record, origin),
      TEXT(sandbox_record, stop_reason), NUMBER(sandbox_record, vcpus),
      NUMBER(sandbox_record, memory_bytes), NUMBER(sandbox_record, disk_bytes),
      NUMBER(sandbox_record, lifetime_ms), NUMBER(sandbox_record, idle_ms),
      NUMBER(sandbox_record, max_age_ms), NUMBER(sandbox_record, keep_snapshots),
      NUMBER(sandbox_record, snapshot_ttl_ms), NUMBER(sandbox_record, created_ms),
      NUMBER(sandbox_record, reset_ms), NUMBER(sandbox_record, booted_ms),
      NUMBER(sandbox_record, cpu_ms), NUMBER(sandbox_record, peak_memory_bytes) }
};

static const struct table snapshots = {
    "snapshots",
    sizeof(struct snapshot_record),
    { TEXT(snapshot_record, id), TEXT(snapshot_record, sandbox), TEXT(snapshot_record, image),
      TEXT(snapshot_record, image_name), NUMBER(snapshot_record, disk_bytes),
      NUMBER(snapshot_record, stored_bytes), NUMBER(snapshot_record, created_ms),
      NUMBER(snapshot_record, expires_ms) }
};

static void add_column_names(struct buf *sql, const struct table *table, const char *prefix)
{
    for (const struct column *column = table->columns; column->name; column++)
        buf_printf(sql, "%s%s%s", column == table->columns ? "" : ",", prefix, column->name);
}

/* Empty text is stored as NULL, which is what a reference to nothing has to be. */
static int insert(struct cordon_store *store, const struct table *table, const void *record,
                  struct error *err)
{
    auto_buf struct buf sql = { 0 };
    buf_printf(&sql, "INSERT INTO %s (", table->name);
    add_column_names(&sql, table, "");
    buf_add_str(&sql, ") VALUES (");
    add_column_names(&sql, table, ":");
    buf_add_str(&sql, ")");
    auto_statement sqlite3_stmt *row = sql.failed ? NULL : database_prepare(store, sql.data, "");
    for (int i = 0; row && table->columns[i].name; i++) {
        const char *field = (const char *)record + table->columns[i].offset;
        if (!table->columns[i].text_size)
            sqlite3_bind_int64(row, i + 1, *(const int64_t *)(const void *)field);
        else if (field[0])
            sqlite3_bind_text(row, i + 1, field, -1, NULL);
    }
    return database_step(store, row, err);
}

static int select_rows(struct cordon_store *store, const struct table *table, const char *condition,
                       const char *key, struct buf *out, struct error *err)
{
    auto_buf struct buf sql = { 0 };
    buf_add_str(&sql, "SELECT ");
    add_column_names(&sql, table, "");
    buf_printf(&sql, " FROM %s WHERE %s ORDER BY rowid", table->name, key ? condition : "true");
    auto_statement sqlite3_stmt *row =
        sql.failed ? NULL : database_prepare(store, sql.data, key ? "t" : "", span_of(key));
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        char *record = buf_reserve(out, table->record_size);
        if (!record)
            return fail(err, -ENOMEM, "out of memory");
        for (int i = 0; table->columns[i].name; i++) {
            const struct column *column = &table->columns[i];
            if (column->text_size)
                snprintf(record + column->offset, column->text_size, "%.*s",
                         SPAN_ARGS(database_column(row, i)));
            else
                *(int64_t *)(void *)(record + column->offset) = sqlite3_column_int64(row, i);
        }
        buf_commit(out, table->record_size);
    }
    return rc;
}

static int select_one(struct cordon_store *store, const struct table *table, const char *condition,
                      const char *key, void *out, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = select_rows(store, table, condition, key, &rows, err);
    if (rc < 0 || !rows.len)
        return rc ?: -ENOENT;
    memcpy(out, rows.data, table->record_size);
    return 0;
}

int sandboxes_list(struct cordon_store *store, struct buf *out, struct error *err)
{
    return select_rows(store, &sandboxes, NULL, NULL, out, err);
}

int sandboxes_find(struct cordon_store *store, const char *name, struct sandbox_record *out,
                   struct error *err)
{
    int rc = select_one(store, &sandboxes, "name = ?", name, out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no sandbox \"%.100s\"", name) : rc;
}

struct policy_change {
    const char *name;
    struct span policy;
    const struct sandbox_record *added;
};

static int change_policy(struct cordon_store *store, void *data, struct error *err)
{
    static const char *const updates[] = {
        "UPDATE sandboxes SET policy = nullif(?, x'') WHERE name = ?",
        "UPDATE snapshots SET policy = nullif(?, x'') WHERE sandbox = ?",
    };
    const struct policy_change *change = data;
    int rc = change->added ? insert(store, &sandboxes, change->added, err) : 0;
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(updates); i++)
        rc = database_run(
            store, database_prepare(store, updates[i], "bt", change->policy, span_of(change->name)),
            err);
    return rc;
}

int sandboxes_add(struct cordon_store *store, const struct sandbox_record *record,
                  struct span policy, struct error *err)
{
    return database_transact(store, change_policy,
                             &(struct policy_change){ record->name, policy, record }, err);
}

int sandboxes_set_policy(struct cordon_store *store, const char *name, struct span policy,
                         struct error *err)
{
    return database_transact(store, change_policy, &(struct policy_change){ name, policy }, err);
}

int store_read_policy(struct cordon_store *store, const char *owner, bool is_snapshot,
                      struct buf *out, struct error *err)
{
    const char *sql = is_snapshot ? "SELECT policy FROM snapshots WHERE id = ?"
                                  : "SELECT policy FROM sandboxes WHERE name = ?";
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(owner));
    int rc = database_step(store, row, err);
    if (rc <= 0)
        return rc
                   ?: fail(err, -ENOENT, "there is no %s \"%.100s\"",
                           is_snapshot ? "snapshot" : "sandbox", owner);
    buf_add_span(out, database_column(row, 0));
    return out->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

int sandboxes_reset(struct cordon_store *store, const struct sandbox_record *record,
                    struct error *err)
{
    return database_run(
        store,
        database_prepare(store,
                         "UPDATE sandboxes SET disk = ?, image = ?, image_name = ?,"
                         " origin = nullif(?, ''), disk_bytes = ?, reset_ms = ? WHERE name = ?",
                         "ttttiit", span_of(record->disk), span_of(record->image),
                         span_of(record->image_name), span_of(record->origin), record->disk_bytes,
                         record->reset_ms, span_of(record->name)),
        err);
}

/* Its supervisor replaces this reason, unless that is killed. */
int sandboxes_note_start(struct cordon_store *store, const char *disk, struct error *err)
{
    const char *note =
        "UPDATE sandboxes SET booted_ms = ?,"
        " stop_reason = 'its supervisor was killed, or the host went down' WHERE disk = ?";
    return database_run(store, database_prepare(store, note, "it", wall_ms(), span_of(disk)), err);
}

int sandboxes_note_stop(struct cordon_store *store, const char *disk, uint64_t cpu_ms,
                        uint64_t peak_memory_bytes, const char *reason, struct error *err)
{
    return database_run(
        store,
        database_prepare(store,
                         "UPDATE sandboxes SET cpu_ms = cpu_ms + ?, stop_reason = ?,"
                         " peak_memory_bytes = max(peak_memory_bytes, ?) WHERE disk = ?",
                         "itit", cpu_ms, span_of(reason), peak_memory_bytes, span_of(disk)),
        err);
}

struct removal {
    struct span name;
    bool keeps_snapshots;
};

static int remove_sandbox(struct cordon_store *store, void *data, struct error *err)
{
    const struct removal *removal = data;
    const char *expire = "UPDATE snapshots SET expires_ms = 0 WHERE sandbox = ?";
    int rc = removal->keeps_snapshots
                 ? 0
                 : database_run(store, database_prepare(store, expire, "t", removal->name), err);
    const char *remove = "DELETE FROM sandboxes WHERE name = ?";
    return rc ?: database_run(store, database_prepare(store, remove, "t", removal->name), err);
}

int sandboxes_remove(struct cordon_store *store, const char *name, bool keeps_snapshots,
                     struct error *err)
{
    return database_transact(store, remove_sandbox,
                             &(struct removal){ span_of(name), keeps_snapshots }, err);
}

int snapshots_list(struct cordon_store *store, const char *sandbox, struct buf *out,
                   struct error *err)
{
    return select_rows(store, &snapshots, "sandbox = ?", sandbox, out, err);
}

int snapshots_find(struct cordon_store *store, const char *id, struct snapshot_record *out,
                   struct error *err)
{
    int rc = select_one(store, &snapshots, "id = ?", id, out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no snapshot \"%.100s\": it may have expired", id)
                         : rc;
}

struct addition {
    const struct snapshot_record *record;
    uint64_t keep;
};

static int add_snapshot(struct cordon_store *store, void *data, struct error *err)
{
    const struct addition *addition = data;
    const char *expire = "UPDATE snapshots SET expires_ms = 0 WHERE id IN (SELECT id FROM snapshots"
                         " WHERE sandbox = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    const char *inherit = "UPDATE snapshots SET policy ="
                          " (SELECT policy FROM sandboxes WHERE name = sandbox) WHERE id = ?";
    int rc = insert(store, &snapshots, addition->record, err)
                 ?: database_run(
                        store, database_prepare(store, inherit, "t", span_of(addition->record->id)),
                        err);
    return rc
               ?: database_run(store,
                               database_prepare(store, expire, "ti",
                                                span_of(addition->record->sandbox), addition->keep),
                               err);
}

int snapshots_add(struct cordon_store *store, const struct snapshot_record *record, uint64_t keep,
                  struct error *err)
{
    return database_transact(store, add_snapshot, &(struct addition){ record, keep }, err);
}

int snapshots_remove(struct cordon_store *store, const char *id, struct error *err)
{
    struct snapshot_record snapshot;
    struct sandbox_record user;
    int rc = snapshots_find(store, id, &snapshot, err);
    if (rc < 0)
        return rc;
    if (select_one(store, &sandboxes, "origin = ?", id, &user, err) == 0)
        return fail(err, -EBUSY, "sandbox %s came from snapshot %s: reset or remove it first",
                    user.name, id);
    const char *remove = "DELETE FROM snapshots WHERE id = ?";
    return database_run(store, database_prepare(store, remove, "t", span_of(id)), err);
}

int snapshots_prune(struct cordon_store *store, struct error *err)
{
    const char *prune = "DELETE FROM snapshots WHERE expires_ms <= ?"
                        " AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE origin = snapshots.id)";
    return database_run(store, database_prepare(store, prune, "i", wall_ms()), err);
}

int store_needs_file(struct cordon_store *store, const char *name, struct error *err)
{
    const char *find = "SELECT 1 FROM sandboxes WHERE disk = ?1 OR image = ?1"
                       " UNION ALL SELECT 1 FROM snapshots WHERE id = ?1 OR image = ?1";
    return database_run(store, database_prepare(store, find, "t", span_of(name)), err);
}
