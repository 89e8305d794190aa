/* The durable store. All SQL stays in this directory. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct cordon_store;

/* Returns 0, -EPROTO (not a store, or a later version's), -EIO, or an error of the file system. */
int store_open(const char *path, struct cordon_store **out, struct error *err);
void store_close(struct cordon_store *store);

/* The secret that authenticates this store's handles. */
struct span store_handle_key(const struct cordon_store *store);
