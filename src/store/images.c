#include "store/images.h"

#include "base/time.h"
#include "store/records.h"

#define DAY_MS UINT64_C(86400000)
#define FAILURE_KEPT_MS (7 * DAY_MS)
#define UNUSED_KEPT_MS (30 * DAY_MS)
#define IS_RUNNING "state = '" IMAGE_RUNNING "'"
#define IS_REMOVED "state = '" IMAGE_REMOVED "'"
#define IS_NEEDED                                                                                  \
    "(EXISTS (SELECT 1 FROM sandboxes WHERE image = images.image AND tenant = images.tenant) OR"   \
    " EXISTS (SELECT 1 FROM snapshots WHERE image = images.image AND tenant = images.tenant))"

enum {
    MAX_KEPT_FAILURES = 50
};

static const struct record_table images = {
    "images",
    sizeof(struct image_row),
    { TEXT(image_row, id), TEXT(image_row, tenant), TEXT(image_row, name), TEXT(image_row, kind),
      TEXT(image_row, state), TEXT(image_row, error), TEXT(image_row, source),
      TEXT(image_row, image), NUMBER(image_row, memory_bytes), NUMBER(image_row, stored_bytes),
      FIXED_NUMBER(image_row, is_kept), FIXED_NUMBER(image_row, is_stopping),
      NUMBER(image_row, created_ms), NUMBER(image_row, ended_ms), NUMBER(image_row, used_ms) }
};

int image_row_add(struct cordon_store *store, const struct image_row *row, struct error *err)
{
    const char *evict = "DELETE FROM images WHERE id IN (SELECT id FROM images WHERE tenant = ? AND"
                        " state = '" IMAGE_FAILED "' ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
    int rc = database_do(store, err, evict, "ti", span_of(row->tenant), (int64_t)MAX_KEPT_FAILURES);
    if (rc < 0)
        return rc;
    return records_insert(store, &images, row, err);
}

static int find_latest(struct cordon_store *store, const char *tail, const char *tenant,
                       const char *first, const char *second, struct image_row *out,
                       struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = records_select(store, &images, &rows, err, tail, "ttt", span_of(tenant),
                            span_of(first), span_of(second));
    if (rc < 0)
        return rc;
    if (!rows.len)
        return fail(err, ERR_NOT_FOUND, "there is no image \"%.200s\"", first);
    *out = *buf_items(&rows, struct image_row);
    return 0;
}

#define LATEST_WHERE(condition) "WHERE tenant = ? AND " condition " ORDER BY rowid DESC LIMIT 1"

int image_row_find(struct cordon_store *store, const char *tenant, const char *id,
                   struct image_row *out, struct error *err)
{
    struct image_row row;
    int rc = records_find(store, &images, "id", span_of(id), &row, err);
    bool is_hidden = rc == 0 && ((tenant && strcmp(row.tenant, tenant) != 0) ||
                                 strcmp(row.state, IMAGE_REMOVED) == 0);
    if (rc == ERR_NOT_FOUND || is_hidden)
        return fail(err, ERR_NOT_FOUND, "there is no image \"%.100s\"", id);
    if (rc == 0)
        *out = row;
    return rc;
}

int image_row_find_by_name(struct cordon_store *store, const char *tenant, const char *name,
                           const char *state, struct image_row *out, struct error *err)
{
    return find_latest(store, LATEST_WHERE("name = ? AND state = ?"), tenant, name, state, out,
                       err);
}

int image_row_find_alike(struct cordon_store *store, const struct image_row *like,
                         struct image_row *out, struct error *err)
{
    const char *tail = LATEST_WHERE("source = ? AND kind = ? AND state = '" IMAGE_READY "'");
    return find_latest(store, tail, like->tenant, like->source, like->kind, out, err);
}

int image_rows_list(struct cordon_store *store, const char *tenant, struct page page,
                    struct buf *out, struct error *err)
{
    const struct span values[4] = { span_of(tenant), span_of(""), span_of(""), span_of("") };
    page.is_ascending = false;
    return records_select_page(store, &images, "tenant = ?1 AND NOT " IS_REMOVED, values,
                               CURSOR_OF_TIME("created_ms"), page, out, err);
}

int image_rows_list_running(struct cordon_store *store, struct buf *out, struct error *err)
{
    return records_select(store, &images, out, err, "WHERE " IS_RUNNING, "");
}

int image_rows_count(struct cordon_store *store, const char *tenant, uint64_t *count,
                     struct error *err)
{
    const char *sql = "SELECT count(*) FROM images WHERE tenant = ? AND state != '" IMAGE_FAILED
                      "' AND NOT " IS_REMOVED;
    sqlite3_stmt *row = database_prepare(store, sql, "t", span_of(tenant));
    return database_read_numbers(store, row, (uint64_t *[]){ count, NULL }, err);
}

int image_row_finish(struct cordon_store *store, const struct image_row *row, struct error *err)
{
    /* A tenant that has asked for this name still has. */
    const char *inherit = "is_kept = is_kept OR EXISTS (SELECT 1 FROM images AS old WHERE"
                          " old.tenant = :tenant AND old.name = :name AND old.is_kept AND"
                          " old.state = :state)";
    int is_updated = records_update(store, &images, row, inherit, IS_RUNNING, err);
    if (is_updated <= 0)
        return is_updated;

    const char *replace = "UPDATE images SET " IS_REMOVED " WHERE tenant = ? AND name = ? AND"
                          " id != ? AND state = '" IMAGE_READY "'";
    int rc = database_do(store, err, replace, "ttt", span_of(row->tenant), span_of(row->name),
                         span_of(row->id));
    if (rc < 0)
        return rc;

    rc = image_rows_release(store, err);
    return rc < 0 ? rc : 1;
}

int image_row_fail(struct cordon_store *store, const char *id, const char *error, struct error *err)
{
    const char *sql = "UPDATE images SET state = '" IMAGE_FAILED "', error = ?, ended_ms = ?"
                      " WHERE id = ? AND " IS_RUNNING;
    return database_change(store, err, sql, "tit", span_of(error), wall_ms(), span_of(id));
}

int image_row_ask_to_stop(struct cordon_store *store, const char *id, struct error *err)
{
    return database_do(store, err, "UPDATE images SET is_stopping = 1 WHERE id = ?", "t",
                       span_of(id));
}

int image_row_note_use(struct cordon_store *store, const char *id, bool keeps, struct error *err)
{
    const char *sql = "UPDATE images SET used_ms = ?, is_kept = is_kept OR ? WHERE id = ?";
    return database_do(store, err, sql, "iit", wall_ms(), (int64_t)keeps, span_of(id));
}

int image_row_remove(struct cordon_store *store, const char *id, struct error *err)
{
    const char *sql = "UPDATE images SET " IS_REMOVED ", log = NULL WHERE id = ?";
    int rc = database_do(store, err, sql, "t", span_of(id));
    if (rc < 0)
        return rc;
    return image_rows_release(store, err);
}

/* One file counts once, so a removed row also gives way to another that has the same. */
#define IS_RELEASED                                                                                \
    " FROM images WHERE " IS_REMOVED " AND (NOT " IS_NEEDED " OR EXISTS (SELECT 1 FROM images AS"  \
    " twin WHERE twin.tenant = images.tenant AND twin.image = images.image AND"                    \
    " (twin.state = '" IMAGE_READY "' OR twin.rowid > images.rowid)))"

int image_rows_release(struct cordon_store *store, struct error *err)
{
    /* Most often there are none, and then this takes no write lock. */
    int rc = database_do(store, err, "SELECT 1" IS_RELEASED, "");
    if (rc <= 0)
        return rc;
    return database_do(store, err, "DELETE" IS_RELEASED, "");
}

int image_rows_check_counted(struct cordon_store *store, const char *tenant, const char *digest,
                             struct error *err)
{
    const char *sql = "SELECT 1 FROM images WHERE tenant = ? AND image = ?";
    int rc = database_do(store, err, sql, "tt", span_of(tenant), span_of(digest));
    if (rc == 0)
        return fail(err, ERR_TRY_AGAIN, "its image has just been removed or replaced");
    return MIN(rc, 0);
}

/* Time stands still for a tenant that is suspended. */
#define IS_STALE                                                                                   \
    " FROM images WHERE (state = '" IMAGE_FAILED "' AND ended_ms < ?1 OR"                          \
    " state = '" IMAGE_READY "' AND NOT is_kept AND used_ms < ?2 AND NOT " IS_NEEDED ")"           \
    " AND NOT EXISTS (SELECT 1 FROM tenants WHERE name = images.tenant AND suspended_ms)"

int image_rows_prune(struct cordon_store *store, struct error *err)
{
    uint64_t failed_ms = wall_ms() - FAILURE_KEPT_MS, used_ms = wall_ms() - UNUSED_KEPT_MS;
    /* Most often there are none, and then this takes no write lock. */
    int rc = database_do(store, err, "SELECT 1" IS_STALE, "ii", failed_ms, used_ms);
    if (rc <= 0)
        return rc;
    return database_do(store, err, "DELETE" IS_STALE, "ii", failed_ms, used_ms);
}

int image_row_set_log(struct cordon_store *store, const char *id, struct span tail,
                      uint64_t total_bytes, struct error *err)
{
    return database_do(store, err, "UPDATE images SET log = ?, log_bytes = ? WHERE id = ?", "bit",
                       tail, total_bytes, span_of(id));
}

int image_row_read_log(struct cordon_store *store, const char *id, struct buf *tail,
                       uint64_t *total_bytes, struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_prepare(store, "SELECT log, log_bytes FROM images WHERE id = ?", "t", span_of(id));
    int rc = database_step(store, row, err);
    if (rc <= 0)
        return rc < 0 ? rc : fail(err, ERR_NOT_FOUND, "there is no image \"%.100s\"", id);

    buf_add_span(tail, database_column(row, 0));
    *total_bytes = database_number(row, 1);
    return tail->failed ? fail_memory(err) : 0;
}
