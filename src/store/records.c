#include "store/records.h"

#include <errno.h>
#include <stdio.h>

static void add_column_names(struct buf *sql, const struct table *table, const char *prefix)
{
    for (const struct column *column = table->columns; column->name; column++) {
        buf_add_str(sql, column == table->columns ? "" : ",");
        buf_add_str(sql, prefix);
        buf_add_str(sql, column->name);
    }
}

/* Empty text is stored as NULL, which is what a reference to nothing has to be. */
static int write_row(struct cordon_store *store, const struct table *table, const void *record,
                     bool replaces, struct error *err)
{
    auto_buf struct buf sql = { 0 };
    buf_printf(&sql, "INSERT INTO %s (", table->name);
    add_column_names(&sql, table, "");
    buf_add_str(&sql, ") VALUES (");
    add_column_names(&sql, table, ":");
    buf_add_str(&sql, ")");
    for (const struct column *column = table->columns + 1; replaces && column->name; column++) {
        if (column == table->columns + 1)
            buf_printf(&sql, " ON CONFLICT (%s) DO UPDATE SET", table->columns[0].name);
        buf_printf(&sql, " %s = :%s%s", column->name, column->name, column[1].name ? "," : "");
    }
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

int records_insert(struct cordon_store *store, const struct table *table, const void *record,
                   struct error *err)
{
    return write_row(store, table, record, false, err);
}

int records_put(struct cordon_store *store, const struct table *table, const void *record,
                struct error *err)
{
    return write_row(store, table, record, true, err);
}

static void read_row(const struct table *table, sqlite3_stmt *row, char *record)
{
    for (int i = 0; table->columns[i].name; i++) {
        const struct column *column = &table->columns[i];
        if (column->text_size)
            snprintf(record + column->offset, column->text_size, "%.*s",
                     SPAN_ARGS(database_column(row, i)));
        else
            *(int64_t *)(void *)(record + column->offset) = sqlite3_column_int64(row, i);
    }
}

int records_select(struct cordon_store *store, const struct table *table, struct buf *out,
                   struct error *err, const char *tail, const char *types, ...)
{
    auto_buf struct buf sql = { 0 };
    buf_add_str(&sql, "SELECT ");
    add_column_names(&sql, table, "");
    buf_printf(&sql, " FROM %s %s", table->name, tail);
    va_list values;
    va_start(values, types);
    auto_statement sqlite3_stmt *row =
        sql.failed ? NULL : database_prepare_list(store, sql.data, types, values);
    va_end(values);
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        char *record = buf_reserve(out, table->record_size);
        if (!record)
            return fail(err, -ENOMEM, "out of memory");
        read_row(table, row, record);
        buf_commit(out, table->record_size);
    }
    return rc;
}

int records_select_page(struct cordon_store *store, const struct table *table, const char *filter,
                        const struct span values[4], const char *cursor, struct page page,
                        struct buf *out, struct error *err)
{
    auto_buf struct buf tail = { 0 };
    buf_printf(&tail, "WHERE %s AND (?5 = '' OR %s %c ?5) ORDER BY %s %s LIMIT ?6", filter, cursor,
               page.is_ascending ? '>' : '<', cursor, page.is_ascending ? "ASC" : "DESC");
    return tail.failed ? fail(err, -ENOMEM, "out of memory")
                       : records_select(store, table, out, err, tail.data, "ttttti", values[0],
                                        values[1], values[2], values[3], page.after, page.limit);
}

int records_find(struct cordon_store *store, const struct table *table, const char *column,
                 struct span value, void *out, struct error *err)
{
    char tail[64];
    snprintf(tail, sizeof(tail), "WHERE %s = ? LIMIT 1", column);
    auto_buf struct buf rows = { 0 };
    int rc = records_select(store, table, &rows, err, tail, "t", value);
    if (rc < 0 || !rows.len)
        return rc ?: -ENOENT;
    memcpy(out, rows.data, table->record_size);
    return 0;
}
