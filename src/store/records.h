/* Rows that are read and written whole, as structures whose fields have their columns' names. */
#pragma once

#include "store/database.h"

struct column {
    const char *name;
    size_t offset;
    size_t text_size; /* Zero for a number. */
    bool is_fixed;    /* records_update() leaves it as it is. */
};

// clang-format off
#define FIELD_SIZE(type, field) sizeof(((struct type *)NULL)->field)
#define TEXT(type, field) { #field, offsetof(struct type, field), FIELD_SIZE(type, field) }
#define NUMBER(type, field) { #field, offsetof(struct type, field), 0 }
#define FIXED_TEXT(type, field)                                                                    \
    { #field, offsetof(struct type, field), FIELD_SIZE(type, field), true }
#define FIXED_NUMBER(type, field) { #field, offsetof(struct type, field), 0, true }
// clang-format on

struct record_table {
    const char *name;
    size_t record_size;
    struct column columns[48]; /* The first is the key. */
};

/* ERR_EXISTS if a row has its key or another of its unique values. */
int records_insert(struct cordon_store *store, const struct record_table *table, const void *record,
                   struct error *err);

/*
 * Writes the row that has its key, if that meets the condition, and returns whether it did. There
 * and in `more_changes`, ":NAME" is the record's field of that name.
 */
int records_update(struct cordon_store *store, const struct record_table *table, const void *record,
                   const char *more_changes, const char *condition, struct error *err);

/* Adds to an array. `tail` follows "FROM table", and takes values as database_prepare() does. */
int records_select(struct cordon_store *store, const struct record_table *table, struct buf *out,
                   struct error *err, const char *tail, const char *types, ...);

/* The same for a page, where `cursor` is the SQL of each row's. `filter` may use ?1 to ?4. */
int records_select_page(struct cordon_store *store, const struct record_table *table,
                        const char *filter, const struct span values[4], const char *cursor,
                        struct page page, struct buf *out, struct error *err);

#define CURSOR_OF_TIME(column) "printf('%020d', " column ") || ' ' || id"

/* ERR_NOT_FOUND, with no message, if no row has this value. */
int records_find(struct cordon_store *store, const struct record_table *table, const char *column,
                 struct span value, void *out, struct error *err);
