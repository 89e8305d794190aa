/* Copying and verifying a store's database, without a change to it. */
#pragma once

#include "store/store.h"

static inline void store_release(struct cordon_store **store)
{
    store_close(take_pointer(store));
}

#define auto_store auto_with(store_release)

/*
 * Opens an existing store, which may be damaged or hostile. It migrates nothing, and the store
 * cannot be written. ERR_DAMAGED if the file is no store, and ERR_VERSION if it is a later one.
 */
int store_open_to_inspect(const char *path, struct cordon_store **out, struct error *err);

/* Returns 1 if store_open() would migrate it. */
int store_file_is_earlier(const char *path, struct error *err);

/* If it is of an earlier version, replaces it with a migrated copy in a temporary file. */
int store_migrate_copy(struct cordon_store **store, struct error *err);

/*
 * Each adds to a list of strings what is wrong. The first runs SQLite's integrity check, and
 * compares the schema with that of the store's version. The second checks the foreign keys.
 */
int store_find_damage(struct cordon_store *store, struct buf *faults, struct error *err);
int store_find_broken_references(struct cordon_store *store, struct buf *faults, struct error *err);

/* Fails unless the file opens to be inspected, and store_find_damage() finds nothing. */
int store_verify_file(const char *path, struct error *err);

/* Returns 1 if it has no tenant, run, sandbox or snapshot. */
int store_is_unused(struct cordon_store *store, struct error *err);

/* The size that a copy would have. */
int store_measure(struct cordon_store *store, uint64_t *bytes, struct error *err);

/* Writes the store, as the caller's transaction sees it, to the empty file with both of these. */
int store_copy(struct cordon_store *store, const char *path, int fd, struct error *err);
