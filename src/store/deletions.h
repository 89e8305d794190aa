/*
 * The files that someone has deleted and that are still to be unlinked. Triggers add one in the
 * transaction that removes or replaces its row. A file that merely lacks a row is not among them.
 */
#pragma once

#include "base/home.h"
#include "base/id.h"
#include "store/store.h"

struct deletion {
    char folder[16];
    char file[DIGEST_SIZE];
};

int deletions_add(struct cordon_store *store, const char *folder, const char *file,
                  struct error *err);
int deletions_remove(struct cordon_store *store, const char *folder, const char *file,
                     struct error *err);

/* Adds to an array those of one folder. It first drops those whose file a row still names. */
int deletions_list(struct cordon_store *store, const char *folder, struct buf *out,
                   struct error *err);

/* Whether a row names this disk, snapshot, volume or image: 1, 0 or an error. */
int store_needs_file(struct cordon_store *store, const char *name, struct error *err);

/* The same, but a deletion counts too. */
int store_knows_file(struct cordon_store *store, const char *folder, const char *name,
                     struct error *err);
