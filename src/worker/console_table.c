/* console.table(). */
#include "base/text.h"
#include "worker/builtin.h"
#include "worker/channel.h"
#include "worker/collection_iterator.h"
#include "worker/console.h"
#include "worker/inspect.h"

enum {
    MAX_COLUMNS = 256 + 3,
    MAX_CELL_BYTES = 256,
    INDEX_COLUMN = 0,
    KEY_COLUMN,
    /* For a row that is not an object. */
    VALUES_COLUMN = MAX_COLUMNS - 1
};

struct cell {
    uint32_t row, column;
    size_t start, len; /* In the table's text. */
};

struct console_table {
    JSAtom keys[MAX_COLUMNS];
    size_t widths[MAX_COLUMNS]; /* Zero for one that is not shown. */
    uint32_t column_count, row_count;
    bool has_fixed_columns, has_more_columns;
    struct buf cells, headings, text;
};

static size_t width_of(struct span text)
{
    size_t width = 0;
    for (uint32_t point; text.len; width++)
        utf8_next(&text, &point);
    return width;
}

/* It takes `value`. */
static void add_cell(struct console_table *table, struct buf *list, uint32_t column, JSValue value,
                     void (*show)(struct buf *out, JSValueConst value, size_t max_bytes))
{
    auto_buf struct buf whole = { 0 };
    size_t start = table->text.len;
    show(&whole, value, MAX_CELL_BYTES);
    JS_FreeValue(ctx, value);
    text_add_visible(&table->text, utf8_cut(buf_span(&whole), MAX_CELL_BYTES), false);
    buf_add_str(&table->text, whole.len > MAX_CELL_BYTES ? "…" : "");
    buf_add(list, &(struct cell){ table->row_count, column, start, table->text.len - start },
            sizeof(struct cell));
    require_memory(!table->text.failed && !list->failed);
    size_t width = width_of(span_skip(buf_span(&table->text), start)) + 2;
    table->widths[column] = MAX(table->widths[column], width);
}

/* Zero if the key has none. */
static uint32_t column_for(struct console_table *table, JSAtom key)
{
    for (uint32_t column = KEY_COLUMN + 1; column < table->column_count; column++)
        if (table->keys[column] == key)
            return column;
    if (table->has_fixed_columns)
        return 0;
    if (table->column_count == VALUES_COLUMN) {
        table->has_more_columns = true;
        return 0;
    }
    table->keys[table->column_count] = JS_DupAtom(ctx, key);
    add_cell(table, &table->headings, table->column_count, JS_AtomToString(ctx, key), inspect);
    return table->column_count++;
}

static void add_labelled(struct console_table *table, uint32_t column, const char *heading,
                         JSValue value)
{
    if (!table->widths[column])
        add_cell(table, &table->headings, column, JS_NewString(ctx, heading), inspect);
    add_cell(table, &table->cells, column, value, column ? inspect_quoted : inspect);
}

static void add_rows(struct console_table *table, JSValueConst data, size_t max_bytes)
{
    auto_keys struct keys rows = { 0 };
    keys_read(&rows, data, JS_GPN_STRING_MASK);
    for (; table->row_count < rows.count && table->text.len <= max_bytes; table->row_count++) {
        JSAtom index = rows.items[table->row_count].atom;
        auto_value JSValue row = JS_GetProperty(ctx, data, index);
        auto_keys struct keys keys = { 0 };
        add_labelled(table, INDEX_COLUMN, "(index)", JS_AtomToString(ctx, index));
        if (JS_IsObject(row))
            keys_read(&keys, row, JS_GPN_STRING_MASK);
        else
            add_labelled(table, VALUES_COLUMN, "Values", take_value(&row));
        for (uint32_t i = 0; i < keys.count; i++) {
            uint32_t column = column_for(table, keys.items[i].atom);
            if (column)
                add_cell(table, &table->cells, column, JS_GetProperty(ctx, row, keys.items[i].atom),
                         inspect_quoted);
        }
    }
}

static void add_collection(struct console_table *table, JSValueConst data, bool is_map,
                           size_t max_bytes)
{
    uint32_t count = 0;
    auto_value JSValue items = collection_iterator_name(data)
                                   ? collection_iterator_rest(data, &count)
                                   : collection_items(data, &count);
    if (JS_IsException(items))
        return;
    for (uint32_t i = 0; i < count && table->text.len <= max_bytes; table->row_count++) {
        add_labelled(table, INDEX_COLUMN, "(iteration index)", JS_NewUint32(ctx, table->row_count));
        if (is_map)
            add_labelled(table, KEY_COLUMN, "Key", JS_GetPropertyUint32(ctx, items, i++));
        add_labelled(table, VALUES_COLUMN, "Values", JS_GetPropertyUint32(ctx, items, i++));
    }
}

static void draw_rule(struct buf *out, const struct console_table *table, const char *left,
                      const char *between, const char *right)
{
    buf_add_str(out, left);
    for (uint32_t column = 0; column < MAX_COLUMNS; column++) {
        buf_add_str(out, column && table->widths[column] ? between : "");
        for (size_t i = 0; i < table->widths[column]; i++)
            buf_add_str(out, "─");
    }
    buf_add_str(out, right);
}

static void draw_row(struct buf *out, const struct console_table *table, const struct cell *cells,
                     size_t count)
{
    struct span texts[MAX_COLUMNS] = { { 0 } };
    for (size_t i = 0; i < count; i++)
        texts[cells[i].column] = (struct span){ table->text.data + cells[i].start, cells[i].len };
    for (uint32_t column = 0; column < MAX_COLUMNS; column++)
        if (table->widths[column])
            buf_printf(out, "│ %.*s%*s", (int)texts[column].len, texts[column].data ?: "",
                       (int)(table->widths[column] - width_of(texts[column]) - 1), "");
    buf_add_str(out, "│\n");
}

static void draw(struct buf *out, const struct console_table *table, size_t max_bytes)
{
    const struct cell *cells = buf_items(&table->cells, struct cell);
    size_t count = buf_count(&table->cells, struct cell);
    draw_rule(out, table, "┌", "┬", "┐\n");
    draw_row(out, table, buf_items(&table->headings, struct cell),
             buf_count(&table->headings, struct cell));
    draw_rule(out, table, "├", "┼", "┤\n");
    for (size_t first = 0, end = 0; first < count && out->len <= max_bytes; first = end) {
        while (end < count && cells[end].row == cells[first].row)
            end++;
        draw_row(out, table, cells + first, end - first);
    }
    draw_rule(out, table, "└", "┴", "┘");
    buf_add_str(out, table->has_more_columns ? "\n... more columns" : "");
}

static void fix_columns(struct console_table *table, JSValueConst columns)
{
    uint32_t count = 0;
    length_read(columns, &count);
    for (uint32_t i = 0; i < MIN(count, (uint32_t)MAX_COLUMNS); i++) {
        auto_value JSValue name = JS_GetPropertyUint32(ctx, columns, i);
        auto_atom JSAtom key = JS_IsException(name) ? JS_ATOM_NULL : JS_ValueToAtom(ctx, name);
        if (key != JS_ATOM_NULL)
            column_for(table, key);
    }
    table->has_fixed_columns = true;
}

void console_add_table(struct buf *out, JSValueConst data, JSValueConst columns, size_t max_bytes)
{
    struct console_table table = { .column_count = KEY_COLUMN + 1 };
    unsigned kind = object_kind(data);
    if (object_kind(columns) == OBJECT_ARRAY)
        fix_columns(&table, columns);
    if (kind == OBJECT_MAP || kind == OBJECT_SET || collection_iterator_name(data))
        add_collection(&table, data, kind == OBJECT_MAP, max_bytes);
    else
        add_rows(&table, data, max_bytes);
    discard_exception();
    if (table.row_count)
        draw(out, &table, max_bytes);
    else
        inspect(out, data, max_bytes);
    for (uint32_t column = KEY_COLUMN + 1; column < table.column_count; column++)
        JS_FreeAtom(ctx, table.keys[column]);
    buf_free(&table.cells);
    buf_free(&table.headings);
    buf_free(&table.text);
}
