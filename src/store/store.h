/*
 * The database. All SQL stays in this folder.
 *
 * Several processes write at once. So each change of state is one statement, whose condition says
 * what must still be true, and each number comes from a counter.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct cordon_store;

/* For a program, before its first store: its threads then share no lock for each allocation. */
void store_expect_threads(void);

/*
 * Returns 0, -EIO, an error of the file system, ERR_DAMAGED if it is not a store, or ERR_VERSION:
 * it is a later version's, or an earlier version's while a server of that version is using it.
 */
int store_open(const char *path, struct cordon_store **out, struct error *err);
void store_close(struct cordon_store *store);

/* ERR_VERSION if a later version has migrated it since it was opened. */
int store_check_version(struct cordon_store *store, struct error *err);

/* Empties the write-ahead log, which can hold deleted rows. False if readers prevent it. */
bool store_empty_log(struct cordon_store *store);

/* The secret that authenticates this store's handles. */
struct span store_handle_key(const struct cordon_store *store);

/* Zero is none. Unless it has been committed, it is rolled back at the end of its scope. */
struct transaction {
    struct cordon_store *store; /* NULL too if it is part of one that was already open. */
};

#define auto_transaction __attribute__((unused)) auto_with(store_roll_back)

/* Waits until no other writer has the store. */
int store_begin(struct cordon_store *store, struct transaction *out, struct error *err);
int store_commit(struct transaction *transaction, struct error *err);
void store_roll_back(struct transaction *transaction);

/* What is read in this one is of one moment. Write nothing in it, and wait for nothing. */
struct transaction store_begin_reading(struct cordon_store *store);

/* An empty page in its place would look like the end of the list. */
#define UNKNOWN_CURSOR "cursor names nothing in this list: start again from the first page"

/* A part of a list: those that come after the one with this cursor, or from the start. */
struct page {
    struct span after;
    uint64_t limit;
    bool is_ascending; /* Where a list has the choice. */
};
