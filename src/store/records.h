/* Rows that are read and written whole, as structures whose fields have their columns' names. */
#pragma once

#include "store/database.h"

struct column {
    const char *name;
    size_t offset;
    size_t text_size; /* Zero for a number. */
};

// clang-format off
#define TEXT(type, field) { #field, offsetof(struct type, field), sizeof(((struct type *)NULL)->field) }
#define NUMBER(type, field) { #field, offsetof(struct type, field), 0 }
// clang-format on

struct table {
    const char *name;
    size_t record_size;
    struct column columns[32]; /* The first is the key. */
};

int records_insert(struct cordon_store *store, const struct table *table, const void *record,
                   struct error *err);

/* Inserts it, or else changes the one that has its key. */
int records_put(struct cordon_store *store, const struct table *table, const void *record,
                struct error *err);

/* Adds to an array. `tail` follows "FROM table", and takes values as database_prepare() does. */
int records_select(struct cordon_store *store, const struct table *table, struct buf *out,
                   struct error *err, const char *tail, const char *types, ...);

/* The same for a page, where `cursor` is the SQL of each row's. `filter` may use ?1 to ?4. */
int records_select_page(struct cordon_store *store, const struct table *table, const char *filter,
                        const struct span values[4], const char *cursor, struct page page,
                        struct buf *out, struct error *err);

#define CURSOR_OF_TIME(column) "printf('%020d', " column ") || ' ' || id"

/* -ENOENT, with no message, if no row has this value. */
int records_find(struct cordon_store *store, const struct table *table, const char *column,
                 struct span value, void *out, struct error *err);
