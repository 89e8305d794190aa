#include "store/sandboxes.h"

#include "store/contents.h"
#include "store/records.h"

#define IS_CREATED "disk IS NOT NULL AND (tenant IS NULL OR session IS NOT NULL)"

static const struct record_table sandboxes = {
    "sandboxes",
    sizeof(struct sandbox_row),
    {
        FIXED_TEXT(sandbox_row, id),
        FIXED_TEXT(sandbox_row, tenant),
        FIXED_TEXT(sandbox_row, name),
        TEXT(sandbox_row, owner),
        FIXED_NUMBER(sandbox_row, epoch),
        TEXT(sandbox_row, disk),
        TEXT(sandbox_row, image),
        TEXT(sandbox_row, image_name),
        TEXT(sandbox_row, origin),
        TEXT(sandbox_row, snapshot),
        TEXT(sandbox_row, session),
        TEXT(sandbox_row, route_key),
        TEXT(sandbox_row, ports),
        TEXT(sandbox_row, tags),
        TEXT(sandbox_row, vmm),
        NUMBER(sandbox_row, vcpus),
        NUMBER(sandbox_row, memory_bytes),
        NUMBER(sandbox_row, disk_bytes),
        NUMBER(sandbox_row, lifetime_ms),
        NUMBER(sandbox_row, idle_ms),
        NUMBER(sandbox_row, max_age_ms),
        NUMBER(sandbox_row, expiry_ms),
        NUMBER(sandbox_row, keep_count),
        NUMBER(sandbox_row, kept_expiry_ms),
        NUMBER(sandbox_row, evicts),
        NUMBER(sandbox_row, is_persistent),
        NUMBER(sandbox_row, is_disposable),
        FIXED_NUMBER(sandbox_row, holder_pid),
        NUMBER(sandbox_row, pauses),
        NUMBER(sandbox_row, is_paused),
        NUMBER(sandbox_row, needs_restore),
        NUMBER(sandbox_row, is_active),
        NUMBER(sandbox_row, stored_bytes),
        NUMBER(sandbox_row, created_ms),
        NUMBER(sandbox_row, updated_ms),
        NUMBER(sandbox_row, reset_ms),
        FIXED_NUMBER(sandbox_row, booted_ms),
        FIXED_NUMBER(sandbox_row, cpu_ms),
        FIXED_NUMBER(sandbox_row, peak_memory_bytes),
        FIXED_NUMBER(sandbox_row, has_lost_writes),
        FIXED_TEXT(sandbox_row, stop_reason),
    },
};

int sandbox_row_add(struct cordon_store *store, const struct sandbox_row *row, struct error *err)
{
    int rc = records_insert(store, &sandboxes, row, err);
    if (rc == ERR_EXISTS)
        return fail(err, rc, "there is already a sandbox \"%s\"", row->name);
    return rc;
}

int sandbox_row_refuse_stale(const struct sandbox_row *row, struct error *err)
{
    return fail(err, ERR_STALE_EPOCH, "sandbox %s has been changed by another owner", row->name);
}

static int check_fence(const struct sandbox_row *row, int changed_count, struct error *err)
{
    if (changed_count != 0)
        return MIN(changed_count, 0);
    return sandbox_row_refuse_stale(row, err);
}

int sandbox_row_check_epoch(struct cordon_store *store, const struct sandbox_row *row,
                            struct error *err)
{
    const char *sql = "SELECT 1 FROM sandboxes WHERE id = ? AND epoch = ?";
    sqlite3_stmt *statement = database_prepare(store, sql, "ti", span_of(row->id), row->epoch);
    return check_fence(row, database_run(store, statement, err), err);
}

int sandbox_row_update(struct cordon_store *store, struct sandbox_row *row, const char *owner,
                       struct error *err)
{
    /* A new disk has lost nothing. */
    const char *changes = "epoch = epoch + 1, has_lost_writes = has_lost_writes AND disk IS :disk";
    COPY_TEXT(row->owner, owner);
    int count = records_update(store, &sandboxes, row, changes, "epoch = :epoch", err);
    int rc = check_fence(row, count, err);
    if (rc == 0)
        row->epoch++;
    return rc;
}

int sandbox_row_remove(struct cordon_store *store, const struct sandbox_row *row,
                       bool keeps_snapshots, struct error *err)
{
    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(store, &transaction, err);
    if (rc == 0 && !keeps_snapshots)
        rc = database_do(store, err, "UPDATE snapshots SET expires_ms = 0 WHERE sandbox = ?", "t",
                         span_of(row->id));
    if (rc < 0)
        return rc;

    int count = database_change(store, err, "DELETE FROM sandboxes WHERE id = ? AND epoch = ?",
                                "ti", span_of(row->id), row->epoch);
    rc = check_fence(row, count, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

static int name_missing(int rc, const char *name, struct error *err)
{
    return rc == ERR_NOT_FOUND ? fail(err, rc, "there is no sandbox \"%.200s\"", name) : rc;
}

int sandbox_row_find(struct cordon_store *store, const char *id, struct sandbox_row *out,
                     struct error *err)
{
    return name_missing(records_find(store, &sandboxes, "id", span_of(id), out, err), id, err);
}

int sandbox_row_find_by_name(struct cordon_store *store, const char *tenant, const char *name,
                             struct sandbox_row *out, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = records_select(store, &sandboxes, &rows, err, "WHERE tenant = ? AND name = ?", "tt",
                            span_of(tenant), span_of(name));
    if (rc < 0)
        return rc;
    if (!rows.len)
        return name_missing(ERR_NOT_FOUND, name, err);
    *out = *buf_items(&rows, struct sandbox_row);
    return 0;
}

int sandbox_row_find_by_disk(struct cordon_store *store, const char *disk, struct sandbox_row *out,
                             struct error *err)
{
    int rc = records_find(store, &sandboxes, "disk", span_of(disk), out, err);
    return rc == ERR_NOT_FOUND ? fail(err, rc, "no sandbox has the disk %.100s", disk) : rc;
}

int sandbox_row_find_by_route(struct cordon_store *store, struct span key, struct sandbox_row *out,
                              struct error *err)
{
    int rc = records_find(store, &sandboxes, "route_key", key, out, err);
    return rc == ERR_NOT_FOUND ? fail(err, rc, "there is no such sandbox") : rc;
}

int sandbox_rows_list(struct cordon_store *store, const char *tenant,
                      const struct sandbox_query *query, struct buf *out, struct error *err)
{
    static const char *const cursors[] = {
        [SANDBOXES_BY_CREATION] = CURSOR_OF_TIME("created_ms"),
        [SANDBOXES_BY_NAME] = "name || ' ' || id",
        [SANDBOXES_BY_STATUS_TIME] =
            CURSOR_OF_TIME("(SELECT max(started_ms, stopped_ms) FROM sessions WHERE id = session)"),
        [SANDBOXES_BY_SNAPSHOT] = "coalesce(snapshot, '') || ' ' || id",
    };
    const char *filter =
        "tenant = ?1 AND " IS_CREATED " AND substr(name, 1, length(?2)) = ?2"
        " AND (?3 = '' OR EXISTS (SELECT 1 FROM json_each(tags) WHERE key = ?3 AND value = ?4))";
    struct span values[] = { span_of(tenant), query->name_prefix, query->tag, query->tag_value };
    return records_select_page(store, &sandboxes, filter, values, cursors[query->order],
                               query->page, out, err);
}

int sandbox_rows_list_all(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &sandboxes, out, err,
                          "WHERE " IS_CREATED " AND NOT holder_pid ORDER BY rowid", "");
}

int sandbox_rows_list_ids(struct cordon_store *store, const char *tenant, struct buf *ids,
                          struct error *err)
{
    const char *sql = "SELECT id FROM sandboxes WHERE tenant = ?";
    return database_read_strings(store, database_prepare(store, sql, "t", span_of(tenant)), ids,
                                 err);
}

int sandbox_rows_list_idle_scratch(struct cordon_store *store, uint64_t before_ms, struct buf *out,
                                   struct error *err)
{
    const char *filter =
        "WHERE tenant IN (SELECT name FROM tenants WHERE NOT suspended_ms) AND " IS_SCRATCH_SANDBOX
        " AND NOT is_active AND updated_ms < ?";
    return records_select(store, &sandboxes, out, err, filter, "i", before_ms);
}

int sandbox_rows_list_active(struct cordon_store *store, const char *tenant, struct buf *out,
                             struct error *err)
{
    return records_select(store, &sandboxes, out, err, "WHERE is_active AND ? IN ('', tenant)", "t",
                          span_of(tenant));
}

int sandbox_rows_list_disposable(struct cordon_store *store, struct buf *out, struct error *err)
{
    const char *filter = "INDEXED BY sandboxes_disposable WHERE is_disposable AND NOT is_active"
                         " AND NOT is_paused"
                         " AND tenant IN (SELECT name FROM tenants WHERE NOT suspended_ms)";
    return records_select(store, &sandboxes, out, err, filter, "");
}

int sandbox_rows_list_temporary(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &sandboxes, out, err, "WHERE holder_pid", "");
}

int sandbox_rows_list_paused_with_ports(struct cordon_store *store, struct buf *out,
                                        struct error *err)
{
    const char *filter = "WHERE is_paused AND tenant NOT NULL AND ports NOT NULL";
    return records_select(store, &sandboxes, out, err, filter, "");
}

int sandbox_row_read_policy(struct cordon_store *store, const char *id, struct buf *out,
                            struct error *err)
{
    int rc = database_read_bytes(store, "SELECT policy FROM sandboxes WHERE id = ?", id, out, err);
    return name_missing(rc, id, err);
}

int sandbox_row_read_environment(struct cordon_store *store, const char *id, struct buf *out,
                                 struct error *err)
{
    const char *sql = "SELECT environment FROM sandboxes WHERE id = ?";
    return name_missing(database_read_bytes(store, sql, id, out, err), id, err);
}

int sandbox_row_set_environment(struct cordon_store *store, const char *id, struct span sealed,
                                struct error *err)
{
    return database_do(store, err, "UPDATE sandboxes SET environment = ? WHERE id = ?", "bt",
                       sealed, span_of(id));
}

int sandbox_row_set_policy(struct cordon_store *store, const char *id, struct span sealed,
                           struct error *err)
{
    int rc = database_do(store, err, "UPDATE sandboxes SET policy = nullif(?, x'') WHERE id = ?",
                         "bt", sealed, span_of(id));
    if (rc < 0)
        return rc;
    return database_do(store, err, "UPDATE snapshots SET policy = nullif(?, x'') WHERE sandbox = ?",
                       "bt", sealed, span_of(id));
}
