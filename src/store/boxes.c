#include "store/boxes.h"

#include "store/records.h"

#include <errno.h>

static const struct table boxes = {
    "boxes",
    sizeof(struct box),
    { TEXT(box, id), TEXT(box, tenant), TEXT(box, name), TEXT(box, session), TEXT(box, snapshot),
      TEXT(box, route_key), TEXT(box, tags), TEXT(box, ports), NUMBER(box, is_persistent),
      NUMBER(box, needs_restore), NUMBER(box, is_unsettled), NUMBER(box, stored_bytes),
      NUMBER(box, expiry_ms), NUMBER(box, keep_count), NUMBER(box, kept_expiry_ms),
      NUMBER(box, evicts), NUMBER(box, created_ms), NUMBER(box, updated_ms) }
};

int boxes_find(struct cordon_store *store, const char *tenant, struct span name, struct box *out,
               struct error *err)
{
    auto_buf struct buf rows = { 0 };
    int rc = records_select(store, &boxes, &rows, err, "WHERE tenant = ? AND name = ?", "tt",
                            span_of(tenant), name);
    if (rc < 0 || !rows.len)
        return rc ?: fail(err, -ENOENT, "there is no sandbox \"%.*s\"", SPAN_ARGS(name));
    *out = *buf_items(&rows, struct box);
    return 0;
}

static int find_by(struct cordon_store *store, const char *column, struct span value,
                   struct box *out, struct error *err)
{
    int rc = records_find(store, &boxes, column, value, out, err);
    return rc == -ENOENT ? fail(err, rc, "there is no such sandbox") : rc;
}

int boxes_find_by_id(struct cordon_store *store, const char *id, struct box *out, struct error *err)
{
    return find_by(store, "id", span_of(id), out, err);
}

int boxes_find_by_route(struct cordon_store *store, struct span key, struct box *out,
                        struct error *err)
{
    return find_by(store, "route_key", key, out, err);
}

int boxes_list(struct cordon_store *store, const struct box_query *query, struct buf *out,
               struct error *err)
{
    const char *filter =
        "tenant = ?1 AND session IS NOT NULL AND substr(name, 1, length(?2)) = ?2"
        " AND (?3 = '' OR EXISTS (SELECT 1 FROM json_each(tags) WHERE key = ?3 AND value = ?4))";
    const char *cursor =
        span_is(query->order, "name")                ? "name || ' ' || id"
        : span_is(query->order, "currentSnapshotId") ? "coalesce(snapshot, '') || ' ' || id"
        : span_is(query->order, "statusUpdatedAt")
            ? CURSOR_OF_TIME(
                  "(SELECT max(started_ms, stopped_ms) FROM sessions WHERE id = session)")
            : CURSOR_OF_TIME("created_ms");
    return records_select_page(
        store, &boxes, filter,
        (struct span[]){ span_of(query->tenant), query->name_prefix, query->tag, query->tag_value },
        cursor, query->page, out, err);
}

int boxes_list_unsettled(struct cordon_store *store, const char *tenant, struct buf *out,
                         struct error *err)
{
    return records_select(store, &boxes, out, err, "WHERE is_unsettled AND ? IN ('', tenant)", "t",
                          span_of(tenant));
}

int boxes_put(struct cordon_store *store, const struct box *box, struct error *err)
{
    return records_put(store, &boxes, box, err);
}

int boxes_remove(struct cordon_store *store, const char *id, struct error *err)
{
    return database_do(store, err, "DELETE FROM boxes WHERE id = ?", "t", span_of(id));
}

int boxes_set_environment(struct cordon_store *store, const char *id, struct span sealed,
                          struct error *err)
{
    return database_do(store, err, "UPDATE boxes SET environment = ? WHERE id = ?", "bt", sealed,
                       span_of(id));
}

int boxes_read_environment(struct cordon_store *store, const char *id, struct buf *out,
                           struct error *err)
{
    auto_statement sqlite3_stmt *row =
        database_prepare(store, "SELECT environment FROM boxes WHERE id = ?", "t", span_of(id));
    int rc = database_step(store, row, err);
    if (rc > 0)
        buf_add_span(out, database_column(row, 0));
    return out->failed ? fail(err, -ENOMEM, "out of memory") : MIN(rc, 0);
}
