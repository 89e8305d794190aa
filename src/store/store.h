/* The durable store. All SQL stays in this directory. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct cordon_store;

/* For a program, before its first store: its threads then share no lock for each allocation. */
void store_expect_threads(void);

/* Returns 0, -EPROTO (not a store, or a later version's), -EIO, or an error of the file system. */
int store_open(const char *path, struct cordon_store **out, struct error *err);
void store_close(struct cordon_store *store);

/* The secret that authenticates this store's handles. */
struct span store_handle_key(const struct cordon_store *store);

/* Runs `work` in a write transaction, or in the one that is open. It commits only on success. */
int store_transact(struct cordon_store *store,
                   int (*work)(struct cordon_store *store, void *data, struct error *err),
                   void *data, struct error *err);

/* What is read between these two is of one moment. Write nothing there, and wait for nothing. */
void store_begin_reading(struct cordon_store *store);
void store_end_reading(struct cordon_store *store);

/* A part of a list: those that come after the one with this cursor, or from the start. */
struct page {
    struct span after;
    uint64_t limit;
    bool is_ascending; /* Where a list has the choice. */
};
