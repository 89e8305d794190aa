/* Listings: aligned columns for people, or the same rows as JSON. */
#pragma once

#include "base/buf.h"

enum {
    MAX_COLUMNS = 16
};

struct table {
    const char *json_key; /* NULL for columns. */
    struct buf cells;     /* JSON so far, or else strings, each with its NUL. */
    const char *headings[MAX_COLUMNS];
    size_t widths[MAX_COLUMNS];
    size_t column, column_count, row_count;
};

struct table table_new(const char *json_key);
void table_row(struct table *table);

/* Each adds a cell. One without a heading is only in the JSON, and one without a key is not. */
void table_text(struct table *table, const char *heading, const char *key, const char *text);
void table_count(struct table *table, const char *heading, const char *key, uint64_t count);
void table_size(struct table *table, const char *heading, const char *key, uint64_t bytes);
void table_duration(struct table *table, const char *heading, const char *key, uint64_t ms);
void table_time(struct table *table, const char *heading, const char *key, uint64_t wall_ms);

/* For strings, each with its NUL. In the JSON they are an array. */
void table_list(struct table *table, const char *heading, const char *key, struct span strings);

/* Only in the JSON, and only if it is set. */
void table_flag(struct table *table, const char *key, bool is_set);

/* Prints and frees it, and says `if_empty` in place of no columns. Returns the exit code. */
int table_print(struct table *table, const char *if_empty);

struct short_text {
    char text[32];
};

struct short_text size_text(uint64_t bytes);
