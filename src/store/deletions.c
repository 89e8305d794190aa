#include "store/deletions.h"

#include "store/records.h"

#define IS_NAMED(file)                                                                             \
    "(EXISTS (SELECT 1 FROM sandboxes WHERE disk = " file " OR image = " file ")"                  \
    " OR EXISTS (SELECT 1 FROM volumes WHERE id = " file ")"                                       \
    " OR EXISTS (SELECT 1 FROM images WHERE image = " file ")"                                     \
    " OR EXISTS (SELECT 1 FROM snapshots WHERE id = " file " OR image = " file "))"

static const struct record_table deletions = { "deletions",
                                               sizeof(struct deletion),
                                               { TEXT(deletion, folder), TEXT(deletion, file) } };

int deletions_add(struct cordon_store *store, const char *folder, const char *file,
                  struct error *err)
{
    return database_do(store, err, "INSERT OR IGNORE INTO deletions VALUES (?, ?)", "tt",
                       span_of(folder), span_of(file));
}

int deletions_remove(struct cordon_store *store, const char *folder, const char *file,
                     struct error *err)
{
    return database_do(store, err, "DELETE FROM deletions WHERE folder = ? AND file = ?", "tt",
                       span_of(folder), span_of(file));
}

int deletions_list(struct cordon_store *store, const char *folder, struct buf *out,
                   struct error *err)
{
    /* Most often there are none, and then this takes no write lock. */
    int rc =
        database_do(store, err, "SELECT 1 FROM deletions WHERE folder = ?", "t", span_of(folder));
    if (rc <= 0)
        return rc;

    rc = database_do(store, err, "DELETE FROM deletions WHERE " IS_NAMED("file"), "");
    if (rc < 0)
        return rc;

    return records_select(store, &deletions, out, err, "WHERE folder = ? AND NOT " IS_NAMED("file"),
                          "t", span_of(folder));
}

int store_needs_file(struct cordon_store *store, const char *name, struct error *err)
{
    return database_do(store, err, "SELECT 1 WHERE " IS_NAMED("?1"), "t", span_of(name));
}

int store_knows_file(struct cordon_store *store, const char *folder, const char *name,
                     struct error *err)
{
    const char *sql = "SELECT 1 WHERE EXISTS (SELECT 1 FROM deletions WHERE folder = ?2"
                      " AND file = ?1) OR " IS_NAMED("?1");
    return database_do(store, err, sql, "tt", span_of(name), span_of(folder));
}
