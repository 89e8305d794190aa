#include "cli/table.h"

#include "base/json.h"
#include "base/text.h"
#include "cli/cli.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

struct table table_new(const char *json_key)
{
    struct table table = { json_key };
    if (json_key)
        buf_printf(&table.cells, "{\"%s\":[", json_key);
    return table;
}

void table_row(struct table *table)
{
    if (table->json_key)
        buf_add_str(&table->cells, table->row_count ? "},{" : "{");
    table->row_count++;
    table->column = 0;
}

static void add_cell(struct table *table, const char *heading, const char *text)
{
    if (!heading)
        return;
    size_t start = table->cells.len, column = table->column++;
    text_add_visible(&table->cells, span_of(text[0] ? text : "-"), false);
    table->widths[column] =
        MAX(table->widths[column], MAX(table->cells.len - start, strlen(heading)));
    buf_add_char(&table->cells, '\0');
    table->headings[column] = heading;
    table->column_count = table->column;
}

void table_text(struct table *table, const char *heading, const char *key, const char *text)
{
    if (!table->json_key)
        add_cell(table, heading, text);
    else if (key && text[0])
        json_add_text_member(&table->cells, key, text);
}

void table_list(struct table *table, const char *heading, const char *key, struct span strings)
{
    auto_buf struct buf words = { 0 };
    if (table->json_key)
        json_add_raw_member(&table->cells, key, span_of("["));
    for (const char *each; (each = strings_next(&strings));) {
        if (table->json_key) {
            json_add_separator(&table->cells);
            json_add_string(&table->cells, span_of(each));
        } else {
            buf_printf(&words, "%s%s", words.len ? " " : "", each);
        }
    }
    if (table->json_key)
        buf_add_char(&table->cells, ']');
    else
        add_cell(table, heading, buf_span(&words).data);
}

void table_flag(struct table *table, const char *key, bool is_set)
{
    if (table->json_key)
        json_add_flag_member(&table->cells, key, is_set);
}

static void add_number(struct table *table, const char *heading, const char *key, uint64_t number,
                       struct short_text shown)
{
    if (!table->json_key)
        add_cell(table, heading, shown.text);
    else if (key)
        json_add_count_member(&table->cells, key, number);
}

void table_count(struct table *table, const char *heading, const char *key, uint64_t count)
{
    struct short_text shown;
    snprintf(shown.text, sizeof(shown.text), "%" PRIu64, count);
    add_number(table, heading, key, count, shown);
}

struct short_text size_text(uint64_t bytes)
{
    struct short_text shown;
    int step = bytes >= 1 << 30 ? 3 : bytes >= 1 << 20 ? 2 : 1;
    snprintf(shown.text, sizeof(shown.text), "%.4g%c", (double)(bytes * 10 >> 10 * step) / 10,
             " KMG"[step]);
    return shown;
}

void table_size(struct table *table, const char *heading, const char *key, uint64_t bytes)
{
    add_number(table, heading, key, bytes, size_text(bytes));
}

void table_duration(struct table *table, const char *heading, const char *key, uint64_t ms)
{
    struct short_text shown;
    uint64_t minutes = ms % 60000 ? 0 : ms / 60000;
    if (!minutes)
        snprintf(shown.text, sizeof(shown.text), "%.1fs", (double)ms / 1000);
    else if (minutes % 60)
        snprintf(shown.text, sizeof(shown.text), "%" PRIu64 "m", minutes);
    else
        snprintf(shown.text, sizeof(shown.text), "%" PRIu64 "h", minutes / 60);
    add_number(table, heading, key, ms, shown);
}

void table_time(struct table *table, const char *heading, const char *key, uint64_t wall_ms)
{
    struct short_text shown = { "" };
    struct tm parts;
    if (wall_ms && localtime_r(&(time_t){ (time_t)(wall_ms / 1000) }, &parts))
        strftime(shown.text, sizeof(shown.text), "%F %T", &parts);
    add_number(table, heading, key, wall_ms, shown);
}

static void print_cell(const struct table *table, size_t column, const char *text)
{
    if (column + 1 < table->column_count)
        printf("%-*s  ", (int)table->widths[column], text);
    else
        puts(text);
}

int table_print(struct table *table, const char *if_empty)
{
    auto_buf struct buf cells = table->cells;
    auto_buf struct buf json = { 0 };
    if (table->json_key) {
        buf_add_str(&cells, table->row_count ? "}]}" : "]}");
        json_add_visible(&json, buf_span(&cells));
    }
    if (cells.failed || json.failed)
        return complain("out of memory", EXIT_FAILED);
    if (table->json_key) {
        puts(json.data);
        return 0;
    }
    if (!table->column_count)
        return complain(if_empty, 0);
    for (size_t i = 0; i < table->column_count; i++)
        print_cell(table, i, table->headings[i]);
    for (size_t at = 0, i = 0; at < cells.len; at += strlen(cells.data + at) + 1)
        print_cell(table, i++ % table->column_count, cells.data + at);
    return 0;
}
