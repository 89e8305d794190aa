#include "store/records.h"

#include <stdio.h>

static void add_column_names(struct buf *sql, const struct record_table *table, const char *prefix)
{
    for (const struct column *column = table->columns; column->name; column++) {
        buf_add_str(sql, column == table->columns ? "" : ",");
        buf_add_str(sql, prefix);
        buf_add_str(sql, column->name);
    }
}

/* Returns how many rows change. Empty text is stored as NULL, as a reference to nothing must be. */
static int run_with_fields(struct cordon_store *store, const struct record_table *table,
                           const void *record, const struct buf *sql, struct error *err)
{
    if (sql->failed)
        return fail_memory(err);
    sqlite3_stmt *statement = database_prepare(store, sql->data, "");
    for (const struct column *column = table->columns; statement && column->name; column++) {
        char parameter[64];
        snprintf(parameter, sizeof(parameter), ":%s", column->name);
        int index = sqlite3_bind_parameter_index(statement, parameter);
        const char *field = (const char *)record + column->offset;
        if (index && !column->text_size)
            sqlite3_bind_int64(statement, index, *(const int64_t *)(const void *)field);
        else if (index && field[0])
            sqlite3_bind_text(statement, index, field, -1, NULL);
    }
    return database_count_changes(store, statement, err);
}

int records_insert(struct cordon_store *store, const struct record_table *table, const void *record,
                   struct error *err)
{
    auto_buf struct buf sql = { 0 };
    buf_printf(&sql, "INSERT INTO %s (", table->name);
    add_column_names(&sql, table, "");
    buf_add_str(&sql, ") VALUES (");
    add_column_names(&sql, table, ":");
    buf_add_str(&sql, ") ON CONFLICT DO NOTHING");
    int count = run_with_fields(store, table, record, &sql, err);
    if (count == 0)
        return fail(err, ERR_EXISTS, "the store already has that among its %s", table->name);
    return MIN(count, 0);
}

int records_update(struct cordon_store *store, const struct record_table *table, const void *record,
                   const char *more_changes, const char *condition, struct error *err)
{
    auto_buf struct buf sql = { 0 };
    const char *key = table->columns[0].name;
    buf_printf(&sql, "UPDATE %s SET %s", table->name, more_changes);
    for (const struct column *column = table->columns + 1; column->name; column++)
        if (!column->is_fixed)
            buf_printf(&sql, ", %s = :%s", column->name, column->name);
    buf_printf(&sql, " WHERE %s = :%s AND %s", key, key, condition);
    return run_with_fields(store, table, record, &sql, err);
}

static void read_row(const struct record_table *table, sqlite3_stmt *row, char *record)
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

int records_select(struct cordon_store *store, const struct record_table *table, struct buf *out,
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
            return fail_memory(err);
        read_row(table, row, record);
        buf_commit(out, table->record_size);
    }
    return rc;
}

int records_select_page(struct cordon_store *store, const struct record_table *table,
                        const char *filter, const struct span values[4], const char *cursor,
                        struct page page, struct buf *out, struct error *err)
{
    auto_buf struct buf tail = { 0 };
    buf_printf(&tail, "WHERE %s AND (?5 = '' OR %s %c ?5) ORDER BY %s %s LIMIT ?6", filter, cursor,
               page.is_ascending ? '>' : '<', cursor, page.is_ascending ? "ASC" : "DESC");
    return tail.failed ? fail_memory(err)
                       : records_select(store, table, out, err, tail.data, "ttttti", values[0],
                                        values[1], values[2], values[3], page.after, page.limit);
}

int records_find(struct cordon_store *store, const struct record_table *table, const char *column,
                 struct span value, void *out, struct error *err)
{
    char tail[64];
    snprintf(tail, sizeof(tail), "WHERE %s = ? LIMIT 1", column);
    auto_buf struct buf rows = { 0 };
    int rc = records_select(store, table, &rows, err, tail, "t", value);
    if (rc < 0 || !rows.len)
        return rc < 0 ? rc : ERR_NOT_FOUND;
    memcpy(out, rows.data, table->record_size);
    return 0;
}
