#include "store/volumes.h"

#include "base/time.h"
#include "store/database.h"
#include "store/records.h"

#include <stdio.h>

static const struct record_table volumes = {
    "volumes",
    sizeof(struct volume_row),
    { TEXT(volume_row, id), TEXT(volume_row, tenant), TEXT(volume_row, name),
      NUMBER(volume_row, size_bytes), NUMBER(volume_row, stored_bytes),
      NUMBER(volume_row, created_ms), NUMBER(volume_row, updated_ms) }
};

int volume_row_add(struct cordon_store *store, const struct volume_row *row, struct error *err)
{
    int rc = records_insert(store, &volumes, row, err);
    if (rc == ERR_EXISTS)
        return fail(err, rc, "there is already a volume \"%s\"", row->name);
    return rc;
}

int volume_row_measure(struct cordon_store *store, const struct volume_row *row, struct error *err)
{
    return database_do(store, err,
                       "UPDATE volumes SET stored_bytes = ?, updated_ms = ? WHERE id = ?", "iit",
                       row->stored_bytes, wall_ms(), span_of(row->id));
}

int volume_row_remove(struct cordon_store *store, const struct volume_row *row, struct error *err)
{
    return database_do(store, err, "DELETE FROM volumes WHERE id = ?", "t", span_of(row->id));
}

int volume_row_find(struct cordon_store *store, const char *tenant, const char *name,
                    struct volume_row *out, struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc =
        records_select(store, &volumes, &rows, err, "WHERE coalesce(tenant, '') = ? AND name = ?",
                       "tt", span_of(tenant), span_of(name));
    if (rc < 0)
        return rc;
    if (!rows.len)
        return fail(err, ERR_NOT_FOUND, "there is no volume \"%.200s\"", name);

    *out = *buf_items(&rows, struct volume_row);
    return 0;
}

int volume_row_find_by_id(struct cordon_store *store, const char *id, struct volume_row *out,
                          struct error *err)
{
    int rc = records_find(store, &volumes, "id", span_of(id), out, err);
    return rc == ERR_NOT_FOUND ? fail(err, rc, "no volume has the id %.100s", id) : rc;
}

int volume_rows_list(struct cordon_store *store, const char *tenant, struct span name_prefix,
                     struct page page, struct buf *out, struct error *err)
{
    const char *filter = "coalesce(tenant, '') = ?1 AND substr(name, 1, length(?2)) = ?2";
    struct span values[4] = { span_of(tenant), name_prefix };
    return records_select_page(store, &volumes, filter, values, "name || ' ' || id", page, out,
                               err);
}

int volume_rows_list_all(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &volumes, out, err, "ORDER BY rowid", "");
}

int volume_rows_list_users(struct cordon_store *store, const struct volume_row *volume,
                           struct buf *out, struct error *err)
{
    const char *sql =
        "SELECT id, name, session, disk, is_read_only FROM mounts JOIN sandboxes ON id = sandbox"
        " WHERE volume = ? AND coalesce(tenant, '') = ? AND (is_paused OR EXISTS (SELECT 1 FROM"
        " sessions WHERE sessions.sandbox = sandboxes.id AND stopped_ms = 0))"
        " ORDER BY is_read_only, name";
    auto_statement sqlite3_stmt *row =
        database_prepare(store, sql, "tt", span_of(volume->name), span_of(volume->tenant));
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        struct volume_user user = { .is_read_only = database_number(row, 4) };
        COPY_SPAN(user.sandbox, database_column(row, 0));
        COPY_SPAN(user.name, database_column(row, 1));
        COPY_SPAN(user.session, database_column(row, 2));
        COPY_SPAN(user.disk, database_column(row, 3));
        buf_add(out, &user, sizeof(user));
    }
    return out->failed ? fail_memory(err) : rc;
}

int mount_rows_list(struct cordon_store *store, const char *sandbox, struct buf *out,
                    struct error *err)
{
    const char *sql =
        "SELECT path, volume, is_read_only FROM mounts WHERE sandbox = ? ORDER BY path";
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(sandbox));
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        struct volume_mount mount = { .is_read_only = database_number(row, 2) };
        COPY_SPAN(mount.path, database_column(row, 0));
        COPY_SPAN(mount.volume, database_column(row, 1));
        buf_add(out, &mount, sizeof(mount));
    }
    return out->failed ? fail_memory(err) : rc;
}

int mount_rows_replace(struct cordon_store *store, const char *sandbox, const struct buf *mounts,
                       struct error *err)
{
    int rc = database_do(store, err, "DELETE FROM mounts WHERE sandbox = ?", "t", span_of(sandbox));
    if (rc < 0)
        return rc;

    buf_each(mounts, const struct volume_mount, mount) {
        rc = database_do(store, err, "INSERT INTO mounts VALUES (?, ?, ?, ?)", "ttti",
                         span_of(sandbox), span_of(mount->path), span_of(mount->volume),
                         (int64_t)mount->is_read_only);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int mount_rows_sum_room(struct cordon_store *store, const char *tenant, uint64_t free_bytes,
                        uint64_t *out, struct error *err)
{
    const char *sql =
        "SELECT coalesce(sum(max(disk_bytes - ?2, 0) + (SELECT coalesce(sum(size_bytes), 0)"
        " FROM mounts JOIN volumes ON volumes.name = volume AND volumes.tenant = ?1"
        " WHERE sandbox = sandboxes.id AND NOT is_read_only)), 0)"
        " FROM sandboxes WHERE tenant = ?1 AND is_active";
    auto_statement sqlite3_stmt *row =
        database_prepare(store, sql, "ti", span_of(tenant), (int64_t)free_bytes);
    int rc = database_step(store, row, err);
    if (rc < 0)
        return rc;

    *out = (uint64_t)database_number(row, 0);
    return 0;
}
