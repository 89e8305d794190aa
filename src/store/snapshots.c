#include "store/snapshots.h"

#include "base/time.h"
#include "store/records.h"

#define IS_NO_ORIGIN "NOT EXISTS (SELECT 1 FROM sandboxes WHERE origin = snapshots.id)"

static const struct record_table snapshots = {
    "snapshots",
    sizeof(struct snapshot_row),
    { TEXT(snapshot_row, id), TEXT(snapshot_row, sandbox), TEXT(snapshot_row, tenant),
      TEXT(snapshot_row, session), TEXT(snapshot_row, image), TEXT(snapshot_row, image_name),
      NUMBER(snapshot_row, disk_bytes), NUMBER(snapshot_row, stored_bytes),
      NUMBER(snapshot_row, created_ms), NUMBER(snapshot_row, expires_ms),
      NUMBER(snapshot_row, is_automatic), NUMBER(snapshot_row, is_spare),
      NUMBER(snapshot_row, vcpus), NUMBER(snapshot_row, memory_bytes),
      NUMBER(snapshot_row, is_of_service) }
};

static int name_missing(int rc, const char *id, struct error *err)
{
    if (rc != ERR_NOT_FOUND)
        return rc;
    return fail(err, rc, "there is no snapshot \"%.100s\": it may have expired", id);
}

int snapshot_row_add(struct cordon_store *store, const struct snapshot_row *row, struct error *err)
{
    int rc = records_insert(store, &snapshots, row, err);
    if (rc < 0)
        return rc;

    const char *inherit = "UPDATE snapshots SET policy = (SELECT policy FROM sandboxes"
                          " WHERE sandboxes.id = sandbox) WHERE id = ?";
    return database_do(store, err, inherit, "t", span_of(row->id));
}

int snapshot_row_keep(struct cordon_store *store, const char *id, struct error *err)
{
    const char *sql = "UPDATE snapshots SET is_spare = 0 WHERE id = ? AND is_spare";
    return database_do(store, err, sql, "t", span_of(id));
}

int snapshot_rows_drop_spares(struct cordon_store *store, const char *tenant, uint64_t room_bytes,
                              struct error *err)
{
    const char *sql =
        "DELETE FROM snapshots WHERE id IN (SELECT id FROM (SELECT id, sum(stored_bytes) OVER"
        " (ORDER BY id IN (SELECT snapshot FROM sandboxes WHERE tenant = ?1 AND snapshot NOT NULL)"
        " DESC, rowid DESC) AS total FROM snapshots WHERE tenant = ?1 AND is_spare)"
        " WHERE total > ?2) AND " IS_NO_ORIGIN;
    return database_change(store, err, sql, "ti", span_of(tenant), room_bytes);
}

int snapshot_rows_evict_spares(struct cordon_store *store, const char *sandbox, uint64_t keep_count,
                               struct error *err)
{
    const char *sql = "UPDATE snapshots SET expires_ms = 0 WHERE is_spare AND id IN (SELECT id FROM"
                      " snapshots WHERE sandbox = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    return database_do(store, err, sql, "ti", span_of(sandbox), keep_count);
}

int snapshot_rows_evict(struct cordon_store *store, const char *sandbox, uint64_t keep_count,
                        struct error *err)
{
    const char *sql = "UPDATE snapshots SET expires_ms = 0 WHERE id IN (SELECT id FROM snapshots"
                      " WHERE sandbox = ? AND NOT is_spare ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    return database_do(store, err, sql, "ti", span_of(sandbox), keep_count);
}

int snapshot_row_remove(struct cordon_store *store, const char *id, struct error *err)
{
    int count = database_change(store, err, "DELETE FROM snapshots WHERE id = ? AND " IS_NO_ORIGIN,
                                "t", span_of(id));
    if (count != 0)
        return MIN(count, 0);

    auto_buf struct buf user = { 0 };
    const char *find_user = "SELECT name FROM sandboxes WHERE origin = ?";
    int rc = database_read_bytes(store, find_user, id, &user, err);
    if (rc < 0)
        return name_missing(rc, id, err);
    return fail(err, ERR_SNAPSHOT_IN_USE,
                "sandbox %s came from snapshot %s: reset or remove it first", user.data, id);
}

int snapshot_rows_prune(struct cordon_store *store, struct error *err)
{
    /* Time stands still for a tenant that is suspended. */
    const char *sql =
        "DELETE FROM snapshots WHERE expires_ms <= ? AND " IS_NO_ORIGIN " AND NOT EXISTS"
        " (SELECT 1 FROM tenants WHERE name = tenant AND suspended_ms BETWEEN 1 AND expires_ms - "
        "1)";
    return database_do(store, err, sql, "i", wall_ms());
}

int snapshot_row_find(struct cordon_store *store, const char *id, struct snapshot_row *out,
                      struct error *err)
{
    return name_missing(records_find(store, &snapshots, "id", span_of(id), out, err), id, err);
}

int snapshot_row_find_of_service(struct cordon_store *store, const struct snapshot_row *wanted,
                                 char id[ID_SIZE], struct error *err)
{
    const char *filter = "WHERE image = ? AND is_of_service AND coalesce(tenant, '') = ? AND"
                         " vcpus = ? AND memory_bytes = ? AND disk_bytes = ?";
    auto_buf struct buf rows = { 0 };
    int rc = records_select(store, &snapshots, &rows, err, filter, "ttiii", span_of(wanted->image),
                            span_of(wanted->tenant), wanted->vcpus, wanted->memory_bytes,
                            wanted->disk_bytes);
    if (rc < 0 || !rows.len)
        return rc;

    memcpy(id, buf_items(&rows, struct snapshot_row)->id, ID_SIZE);
    return 1;
}

int snapshot_rows_remove_of_service(struct cordon_store *store, const char *image,
                                    struct error *err)
{
    const char *sql = "DELETE FROM snapshots WHERE image = ? AND is_of_service AND tenant IS NULL";
    return database_do(store, err, sql, "t", span_of(image));
}

int snapshot_row_read_policy(struct cordon_store *store, const char *id, struct buf *out,
                             struct error *err)
{
    int rc = database_read_bytes(store, "SELECT policy FROM snapshots WHERE id = ?", id, out, err);
    return name_missing(rc, id, err);
}

int snapshot_rows_list_all(struct cordon_store *store, const char *sandbox, struct buf *out,
                           struct error *err)
{
    return records_select(store, &snapshots, out, err,
                          "WHERE ?1 IN ('', sandbox) AND NOT is_of_service ORDER BY rowid", "t",
                          span_of(sandbox));
}

int snapshot_rows_list(struct cordon_store *store, const char *tenant, const char *sandbox,
                       struct page page, struct buf *out, struct error *err)
{
    const char *filter =
        "tenant = ?1 AND ?2 IN ('', sandbox) AND expires_ms > strftime('%s') * 1000"
        " AND NOT is_of_service";
    struct span values[4] = { span_of(tenant), span_of(sandbox) };
    return records_select_page(store, &snapshots, filter, values, CURSOR_OF_TIME("created_ms"),
                               page, out, err);
}
